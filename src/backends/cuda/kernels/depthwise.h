// The parameters and variants of the depthwise convolution kernels, which are named depthwise_VARIANT_TYPE.
#pragma once

#include "backends/cuda/kernels/product/params.h"
#include "base/scalar_ops.h"

// X(name, channels of a thread, taps down, taps across, stride down, output rows of a thread).
// Taps and strides of 0 are read at run time. Of those that fit, the earlier ones do less work in all.
#define KEEL_DEPTHWISE_VARIANTS(X) \
  X(tall3, 4, 3, 3, 1, 7)          \
  X(strip3, 4, 3, 3, 1, 4)         \
  X(strip3s2, 4, 3, 3, 2, 2)       \
  X(tall5, 4, 5, 0, 1, 7)          \
  X(strip5, 4, 5, 0, 1, 4)         \
  X(strip5s2, 4, 5, 0, 2, 4)       \
  X(tall7, 4, 7, 0, 1, 7)          \
  X(strip7, 4, 7, 0, 1, 4)         \
  X(point3, 4, 3, 3, 0, 1)         \
  X(point5, 4, 5, 5, 0, 1)         \
  X(point7, 4, 7, 0, 0, 1)         \
  X(point, 4, 0, 0, 0, 1)          \
  X(scalar, 1, 0, 0, 0, 1)

// X(name, taps along each axis, outputs along each side of a warp's square), for depthwise_tiles.cu.
#define KEEL_DEPTHWISE_TILES(X) X(tile5x7, 5, 7) X(tile5x8, 5, 8) X(tile7x7, 7, 7) X(tile7x8, 7, 8)

namespace keel::cuda {

constexpr int kDepthwiseThreads = 128;
constexpr int kTileThreads = 64;
constexpr int kTileChannels = 32;

struct DepthwiseParams {
  const void* x = nullptr;
  const void* weights = nullptr;
  const float* bias = nullptr;
  const void* residual = nullptr;
  void* y = nullptr;
  // Threads are numbered by image, then strip of rows, then column, then pack of channels. In tiles, warps are,
  // with `squares` across in place of columns.
  int threads = 0;
  product::Divisor strips, squares, packs;
  product::Axis height, width;
  int channels = 0;
  float scale = 1;
  Activation activation;
};

}  // namespace keel::cuda
