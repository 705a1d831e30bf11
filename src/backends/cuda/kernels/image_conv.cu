// A first layer on mma.sync, straight from the model's image. A sum does not depend on the order of its terms, so the
// four elements of k that a lane gives to a step are simply the four channels of one tap: a single 8-byte load.
#include "backends/cuda/kernels/image_conv.h"
#include "backends/cuda/kernels/packs.cuh"
#include "backends/cuda/kernels/product/activation.cuh"
#include "backends/cuda/kernels/product/warp_mma.cuh"

namespace keel::cuda {
namespace {

using product::divide;
using product::Tile;

// Loads, normalises and pads the image under a tile. A thread takes one column, in every few rows. Outside the image it
// loads the nearest pixel and drops it, which takes fewer instructions than to guard each load.
template <class T, class Pixel, int kChannels>
KEEL_DEVICE void load_patch(const ImageConvParams& p, const Tile& tile, uint2* patch) {
  constexpr int kBatch = 7;  // pixels in flight; enough for a 7 x 7 window of stride 2
  const auto [first_row, column] = divide(threadIdx.x, p.patch_width);
  const int top = tile.row * p.height.stride - p.height.pad;
  const int x = tile.column * p.width.stride - p.width.pad + column;
  const uint32_t rows_inside = static_cast<uint32_t>(x) < p.width.input ? p.height.input : 0;
  const int start = tile.group * p.image_stride + min(max(x, 0), p.width.input - 1) * p.pixel_stride;
  const Pixel* planes[kChannels];
#pragma unroll
  for (int c = 0; c < kChannels; ++c)
    planes[c] = static_cast<const Pixel*>(p.x) + (start + min(c, p.in_channels - 1) * p.channel_stride);
  // Absent channels hold zeros, even beside an infinity.
  const uint2 present{p.in_channels > 1 ? ~0U : 0xffffU, p.in_channels > 2 ? ~0U : 0};

#pragma unroll 1
  for (int row = first_row; row < p.patch_rows && first_row < p.rows_at_once; row += kBatch * p.rows_at_once) {
    Pixel elements[kBatch][kChannels];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const int y = min(max(top + min(row + i * p.rows_at_once, p.patch_rows - 1), 0), p.height.input - 1);
#pragma unroll
      for (int c = 0; c < kChannels; ++c) elements[i][c] = planes[c][y * p.row_stride];
    }
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const int down = min(row + i * p.rows_at_once, p.patch_rows - 1);
      float values[kImageChannels] = {};
#pragma unroll
      for (int c = 0; c < kChannels; ++c)
        values[c] = fmaf(static_cast<float>(elements[i][c]), p.factors[c], p.offsets[c]);
      const uint2 pixel = product::narrow<T>(values);
      const uint32_t inside = static_cast<uint32_t>(top + down) < rows_inside ? ~0U : 0;
      if (down == row + i * p.rows_at_once)
        patch[down * p.patch_width.value + column] = {pixel.x & present.x & inside, pixel.y & present.y & inside};
    }
  }
}

// The filters are the rows of the tensor cores' products and the pixels their columns. Rows g and g + 8 of each of the
// kBands products are neighbouring filters, all of which one lane stores at once.
template <class T, int kBands>
class ImageBlock {
 public:
  KEEL_DEVICE ImageBlock(const ImageConvParams& params, char* shared)
      : p_(params),
        tap_offsets_(reinterpret_cast<int*>(shared)),
        weights_(reinterpret_cast<uint4*>(shared + kImageTableBytes)),
        patches_(reinterpret_cast<uint2*>(weights_ + params.steps * kBands * 32)) {}

  KEEL_DEVICE void run() const {
    start_weights();
    begin_kernel();
    const int filter = first_filter(threadIdx.x % 32);
    Pack<float, kFilters> bias = {};
    if (p_.bias != nullptr && filter < p_.out_channels) bias = bias.load(p_.bias + filter);
    // With two patches in turn, one barrier keeps a warp from writing the one that others still read.
#pragma unroll 1
    for (int index = blockIdx.x, turn = 0; index < p_.tiles; index += gridDim.x, turn ^= 1) {
      const Tile tile = product::locate(index, p_.grid, kImageTileRows, kImageTileColumns);
      uint2* patch = patches_ + turn * p_.patch_rows * p_.patch_width.value;
      if (p_.type == PixelType::Float) load<float>(tile, patch);
      if (p_.type == PixelType::Byte) load<uint8_t>(tile, patch);
      if (p_.type == PixelType::Half) load<T>(tile, patch);
      cute::cp_async_wait<0>();
      __syncthreads();
      Sums sums = {};
      multiply(patch, sums);
      if (filter < p_.out_channels) finish(tile, sums, bias);
    }
  }

 private:
  static constexpr int kFilters = 2 * kBands;  // of one lane
  // A warp takes two rows of the tile, as four runs of 8 pixels.
  using Sums = float[4][kBands][4];

  KEEL_DEVICE static int first_filter(int lane) { return (blockIdx.y * 8 + lane / 4) * kFilters; }

  template <class Pixel>
  KEEL_DEVICE void load(const Tile& tile, uint2* patch) const {
    if (p_.in_channels == kImageChannels) return load_patch<T, Pixel, kImageChannels>(p_, tile, patch);
    load_patch<T, Pixel, kImageChannels - 1>(p_, tile, patch);
  }

  // As the lanes read them: [step, band, lane, pair of channels, filter]. Past the last tap they are 0.
  KEEL_DEVICE void start_weights() const {
    const int taps = p_.height.taps.value * p_.width.taps.value;
    if (threadIdx.x < kImageMostTaps) {
      const auto [down, across] = divide(threadIdx.x < taps ? threadIdx.x : 0, p_.width.taps);
      tap_offsets_[threadIdx.x] = down * p_.height.dilation * p_.patch_width.value + across * p_.width.dilation;
    }
    const int lane = threadIdx.x / 4;
    const int filter = first_filter(lane) + threadIdx.x % 2;
    uint32_t* to = reinterpret_cast<uint32_t*>(weights_) + threadIdx.x;
#pragma unroll 1
    for (int tap = lane % 4; tap < p_.steps * kImageStepTaps; tap += kImageStepTaps) {
      const bool exists = filter < p_.out_channels && tap < taps;
      const uint32_t* from =
          static_cast<const uint32_t*>(p_.weights) + (exists ? 2 * (filter * taps + tap) + threadIdx.x / 2 % 2 : 0);
#pragma unroll
      for (int band = 0; band < kBands; ++band, to += kImageThreads)
        cute::SM80_CP_ASYNC_CACHEALWAYS_ZFILL<uint32_t>::copy(from[4 * band * taps], *to, exists);
    }
    cute::cp_async_fence();
  }

  KEEL_DEVICE void multiply(const uint2* patch, Sums& sums) const {
    const int lane = threadIdx.x % 32;
    const int row_pitch = p_.height.stride * p_.patch_width.value;
    const uint2* corner = patch + threadIdx.x / 32 * 2 * row_pitch + lane / 4 * p_.width.stride;
    const int* tap_offset = tap_offsets_ + lane % 4;
    const uint4* weights = weights_ + lane;
    const uint2* tap = corner + *tap_offset;
#pragma unroll 1
    for (unsigned step = 0; step < p_.steps; ++step, weights += 32 * kBands) {
      uint2 pixels[4];
#pragma unroll
      for (int run = 0; run < 4; ++run) pixels[run] = tap[run / 2 * row_pitch + run % 2 * 8 * p_.width.stride];
      // A lane that is past the last tap has read the first, and zero weights would make NaN of an infinity there.
      if (step + 1 == p_.steps && step * kImageStepTaps + lane % 4 >= p_.height.taps.value * p_.width.taps.value) {
#pragma unroll
        for (uint2& pixel : pixels) pixel = {};
      }
      tap = corner + tap_offset[(step + 1) * kImageStepTaps % kImageMostTaps];
#pragma unroll
      for (int band = 0; band < kBands; ++band) {
        const uint4 w = weights[32 * band];
#pragma unroll
        for (int run = 0; run < 4; ++run)
          product::multiply_add<T, false>(sums[run][band], {w.x, w.y, w.z, w.w}, pixels[run].x, pixels[run].y);
      }
    }
  }

  KEEL_DEVICE void finish(const Tile& tile, const Sums& sums, const Pack<float, kFilters>& bias) const {
    float values[8 * kFilters];  // [run, pixel of the lane's two, filter]
#pragma unroll
    for (int i = 0; i < 8 * kFilters; ++i) {
      const int pixel = i / kFilters;
      const int filter = i % kFilters;
      values[i] = fmaf(sums[pixel / 2][filter / 2][filter % 2 * 2 + pixel % 2], p_.scale, bias[filter]);
    }
    product::activate<T>(p_.activation, values);
    const int height = p_.height.output.value;
    const int width = p_.width.output.value;
    const int row = tile.row + threadIdx.x / 32 * 2;
    const int column = tile.column + threadIdx.x % 4 * 2;
    T* corner = static_cast<T*>(p_.y) + (int64_t{tile.group * height + row} * width + column) * p_.out_channels +
                first_filter(threadIdx.x % 32);
#pragma unroll
    for (int pixel = 0; pixel < 8; ++pixel) {
      const int down = pixel / 4;
      const int across = pixel / 2 % 2 * 8 + pixel % 2;
      if (row + down < height && column + across < width)
        Pack<T, kFilters>::store(corner + (down * width + across) * p_.out_channels, values + pixel * kFilters);
    }
  }

  const ImageConvParams& p_;
  int* tap_offsets_;
  uint4* weights_;
  uint2* patches_;
};

}  // namespace

#define KEEL_IMAGE_CONV(T, channels)                                                     \
  extern "C" __global__ void __launch_bounds__(kImageThreads, image_residents(channels)) \
      image_conv_##T##_##channels(const __grid_constant__ ImageConvParams params) {      \
    extern __shared__ __align__(16) char shared[];                                       \
    ImageBlock<T, channels / 16>(params, shared).run();                                  \
  }
KEEL_IMAGE_CONV(F16, 32)
KEEL_IMAGE_CONV(F16, 64)
KEEL_IMAGE_CONV(BF16, 32)
KEEL_IMAGE_CONV(BF16, 64)

}  // namespace keel::cuda
