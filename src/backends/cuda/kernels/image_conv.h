// The parameters of the kernels of ImageConv, which are named image_conv_TYPE_CHANNELS.
//
// A block keeps the weights of its CHANNELS output channels in shared memory, and works through tiles of output pixels.
// Shared memory holds the offset of each tap, then the weights, then the patches of the image under two tiles.
#pragma once

#include "backends/cuda/kernels/product/params.h"

namespace keel::cuda {

constexpr int kImageChannels = 4;  // a pixel in shared memory has this many 16-bit elements
constexpr int kImagePixelBytes = 2 * kImageChannels;
constexpr int kImageTileRows = 8;
constexpr int kImageTileColumns = 16;
constexpr int kImageThreads = 128;
constexpr int kImageStepTaps = 4;  // that one tensor-core step sums over
constexpr int kImageMostTaps = 64;
constexpr int kImageTableBytes = kImageMostTaps * 4;

// How many blocks the registers of one multiprocessor must hold.
constexpr int image_residents(int channels) { return channels > 32 ? 4 : 6; }

enum class PixelType : std::uint8_t { Byte, Float, Half };

struct ImageConvParams {
  const void* x = nullptr;
  const void* weights = nullptr;
  const float* bias = nullptr;
  void* y = nullptr;
  int image_stride = 0, row_stride = 0, pixel_stride = 0, channel_stride = 0;
  product::Axis height, width;
  product::TileGrid grid;  // of one image
  product::Divisor patch_width;
  int patch_rows = 0;
  int rows_at_once = 0;  // of the patch, that the threads cover
  int tiles = 0;
  int steps = 0;
  int in_channels = 0;
  int out_channels = 0;
  PixelType type = PixelType::Float;
  float factors[kImageChannels] = {};
  float offsets[kImageChannels] = {};
  float scale = 1;
  Activation activation;
};

}  // namespace keel::cuda
