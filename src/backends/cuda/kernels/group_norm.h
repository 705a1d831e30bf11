// The parameters of the kernels that normalise groups of channels in images whose channels are innermost. They are
// named group_moments_LANES_INPUT, group_lines and group_apply_LANES_INPUT_OUTPUT, and run in that order.
// group_norm_LANES_INPUT_OUTPUT does the work of all three.
#pragma once

#include "backends/cuda/kernels/product/params.h"
#include "base/scalar_ops.h"

namespace keel::cuda {

constexpr int kGroupNormThreads = 256;
constexpr int kGroupNormLanes = 8;  // or 1, for channels that are no multiple of it
constexpr int kBundleThreads = 512;
constexpr int kMostBundleGroups = 8;
constexpr int kMostBundleBlocks = 8;

// A strip is every strips-th pixel of an image. Threads are numbered by image, then strip, then pack of channels.
struct GroupNormParams {
  const void* x = nullptr;
  const float* scale = nullptr;
  const float* shift = nullptr;
  void* y = nullptr;
  const void* bias = nullptr;  // [images, channels], of x's type: if present, x + bias is what is normalised
  int bias_stride = 0;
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

// A bundle is a few neighbouring groups, a power of two, whose channels are whole packs. The grid is [blocks, bundles
// of all images], and the blocks of one bundle are a cluster. Each has kBundleThreads threads, numbered by strip and
// then by pack.
struct GroupBundle {
  product::Divisor packs;
  product::Divisor per_image;  // bundles
  product::Divisor warps;      // of a block, for each group
  int strips = 0;              // of a block
};

}  // namespace keel::cuda
