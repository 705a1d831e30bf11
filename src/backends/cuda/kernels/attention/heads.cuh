// Where a head's data lies, and which keys of it are in use.
#pragma once

#include "backends/cuda/kernels/attention/params.h"
#include "backends/cuda/kernels/product/elements.cuh"

namespace keel::cuda::attention {

using namespace product;

template <class T>
KEEL_DEVICE const T* head_of(const Operand& operand, int batch, int head) {
  return static_cast<const T*>(operand.data) + batch * operand.batch_stride + head * operand.head_stride;
}

KEEL_DEVICE SampleKeys keys_of(const Params& params, int batch) {
  if (params.lengths == nullptr) return {params.keys, params.first_position};
  const int2 lengths = reinterpret_cast<const int2*>(params.lengths)[batch];
  return {params.keys, lengths.x, lengths.y};
}

}  // namespace keel::cuda::attention
