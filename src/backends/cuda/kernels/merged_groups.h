// The parameters of the kernels named separate_groups_TYPE, which follow a convolution whose groups were merged.
#pragma once

#include "backends/cuda/kernels/product/params.h"

namespace keel::cuda {

constexpr int kSeparatingThreads = 256;

// A thread takes one merged group at one pixel.
struct MergedGroupParams {
  const void* x = nullptr;
  const void* weights = nullptr;
  product::Axis height, width;
  product::Divisor groups;
  int in_channels = 0;    // of a merged group
  int part_channels = 0;  // of an original one, as are the filters
  int part_filters = 0;
  product::Output output;
};

}  // namespace keel::cuda
