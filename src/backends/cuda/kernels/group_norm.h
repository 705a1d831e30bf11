// The parameters of the kernels that normalise groups of channels in images whose channels are innermost. They are
// named group_moments_LANES_INPUT, group_lines and group_apply_LANES_INPUT_OUTPUT, and run in that order.
#pragma once

#include "backends/cuda/kernels/product/params.h"
#include "base/scalar_ops.h"

namespace keel::cuda {

constexpr int kGroupNormThreads = 256;
constexpr int kGroupNormLanes = 8;  // or 1, for channels that are no multiple of it

// A strip is every strips-th pixel of an image. Threads are numbered by image, then strip, then pack of channels.
struct GroupNormParams {
  const void* x = nullptr;
  const float* scale = nullptr;
  const float* shift = nullptr;
  void* y = nullptr;
  // [images, strips, channels]: each strip's mean, and its sum of squared deviations from that.
  float* means = nullptr;
  float* squares = nullptr;
  // [images, channels]: y = x * factor + offset.
  float* factors = nullptr;
  float* offsets = nullptr;
  int threads = 0;
  int pixels = 0;
  int channels = 0;
  product::Divisor strips, packs, groups;
  product::Divisor width;  // of a group
  float epsilon = 0;
  Activation activation;
};

}  // namespace keel::cuda
