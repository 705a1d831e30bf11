// A first layer on mma.sync, straight from the model's image. A sum does not depend on the order of its terms, so the
// four elements of k that a lane gives to a step are simply the four channels of one tap: a single 8-byte load.
#include "cuda/kernels/image_conv.h"
#include "cuda/kernels/packs.cuh"
#include "cuda/kernels/product/activation.cuh"
#include "cuda/kernels/product/warp_mma.cuh"

namespace keel::cuda {
namespace {

using product::divide;
using product::Tile;

// A thread takes one column of the patch, in every few rows. Its first pixels wait in registers while the tile before
// is computed.
template <class T>
class PatchLoader {
 public:
  KEEL_DEVICE explicit PatchLoader(const ImageConvParams& params) : p_(params) {
    const auto [row, column] = divide(threadIdx.x, params.patch_width);
    row_ = row < params.rows_at_once ? row : params.patch_rows;
    column_ = column;
  }

  // Starts the loads of kBatch pixels, from the patch's row `first` on.
  KEEL_DEVICE void fetch(const Tile& tile, int first) {
    if (p_.type == PixelType::Float) return fetch_as<uint32_t>(tile, first);
    if (p_.type == PixelType::Byte) return fetch_as<uint8_t>(tile, first);
    fetch_as<uint16_t>(tile, first);
  }

  // After fetch(tile, 0).
  KEEL_DEVICE void complete(const Tile& tile, uint2* patch) {
#pragma unroll 1
    for (int first = 0;;) {
      if (p_.type == PixelType::Byte) convert([](uint32_t bits) { return __uint2float_rn(bits); });
      if (p_.type == PixelType::Half) convert([](uint32_t bits) { return product::unpack<T>(bits).x; });
      put(patch, first);
      first += kBatch * p_.rows_at_once;
      if (first >= p_.patch_rows) return;
      fetch(tile, first);
    }
  }

 private:
  static constexpr int kBatch = 8;

  template <class Bits>
  KEEL_DEVICE void fetch_as(const Tile& tile, int first) {
    const int top = tile.row * p_.height.stride - p_.height.pad;
    const int x = tile.column * p_.width.stride - p_.width.pad + column_;
    const int end = static_cast<uint32_t>(x) < p_.width.input ? max(min(top + p_.patch_rows, p_.height.input), 0) : 0;
    int y = top + first + row_;
    // It may wrap where the pixel is outside the image.
    uint32_t offset = static_cast<uint32_t>(y) * p_.row_stride + static_cast<uint32_t>(x) * p_.pixel_stride +
                      tile.group * p_.image_stride;
    inside_ = 0;
#pragma unroll
    for (int i = 0; i < kBatch;
         ++i, y += p_.rows_at_once, offset += static_cast<uint32_t>(p_.rows_at_once) * p_.row_stride) {
      const bool is_inside = static_cast<uint32_t>(y) < end;
      inside_ |= is_inside << i;
#pragma unroll
      for (int c = 0; c < kImageChannels; ++c)
        bits_[i][c] = is_inside && c < p_.in_channels
                          ? static_cast<const Bits*>(p_.x)[static_cast<int>(offset + c * p_.channel_stride)]
                          : 0;
    }
  }

  template <class ToFloat>
  KEEL_DEVICE void convert(ToFloat to_float) {
#pragma unroll
    for (int i = 0; i < kBatch * kImageChannels; ++i) {
      uint32_t& bits = bits_[i / kImageChannels][i % kImageChannels];
      bits = __float_as_uint(to_float(bits));
    }
  }

  KEEL_DEVICE void put(uint2* patch, int first) const {
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const int row = first + row_ + i * p_.rows_at_once;
      float values[kImageChannels];
#pragma unroll
      for (int c = 0; c < kImageChannels; ++c)
        values[c] = fmaf(__uint_as_float(bits_[i][c]), p_.factors[c], p_.offsets[c]);
      if (row < p_.patch_rows)
        patch[row * p_.patch_width.value + column_] = inside_ >> i & 1 ? product::narrow<T>(values) : uint2{};
    }
  }

  const ImageConvParams& p_;
  int row_, column_;
  uint32_t inside_;
  uint32_t bits_[kBatch][kImageChannels];
};

// Channels go in groups of 32, as four products of 8 columns. Column n of product j is channel 4n + j, which leaves
// eight neighbouring channels in each lane.
template <class T, int kGroups>
class ImageBlock {
 public:
  KEEL_DEVICE ImageBlock(const ImageConvParams& params, char* shared)
      : p_(params),
        tap_offsets_(reinterpret_cast<int*>(shared)),
        weights_(reinterpret_cast<uint4*>(shared + kImageTableBytes)),
        patches_(reinterpret_cast<uint2*>(weights_ + params.steps * kGroups * 64)) {}

  KEEL_DEVICE void run() {
    start_weights();
    begin_kernel();
    PatchLoader<T> loader(p_);
    Tile tile = locate(blockIdx.x);
    loader.fetch(tile, 0);
    // With two patches in turn, one barrier keeps a warp from writing the one that others still read.
#pragma unroll 1
    for (int index = blockIdx.x, turn = 0; index < p_.tiles; turn ^= 1) {
      uint2* patch = patches_ + turn * p_.patch_rows * p_.patch_width.value;
      loader.complete(tile, patch);
      cute::cp_async_wait<0>();
      __syncthreads();
      index += gridDim.x;
      if (index < p_.tiles) loader.fetch(locate(index), 0);
      float sums[2][4 * kGroups][4] = {};
      multiply(patch, sums);
      finish(tile, sums);
      tile = locate(index);
    }
  }

 private:
  KEEL_DEVICE Tile locate(int index) const {
    return product::locate(index, p_.grid, kImageTileRows, kImageTileColumns);
  }

  KEEL_DEVICE static int first_channel() { return blockIdx.y * 32 * kGroups; }

  // In the order in which lanes read them: [step, group, pair of products, lane, product]. Past the last tap they are
  // 0.
  KEEL_DEVICE void start_weights() const {
    const int taps = p_.height.taps.value * p_.width.taps.value;
    if (threadIdx.x < kImageMostTaps) {
      const auto [down, across] = divide(threadIdx.x < taps ? threadIdx.x : 0, p_.width.taps);
      tap_offsets_[threadIdx.x] = down * p_.height.dilation * p_.patch_width.value + across * p_.width.dilation;
    }
    const int channel = threadIdx.x / 4;
    uint2* to =
        reinterpret_cast<uint2*>(weights_ + channel / 2 % 2 * 32 + channel / 4 * 4 + threadIdx.x % 4) + channel % 2;
#pragma unroll 1
    for (int tap = threadIdx.x % 4; tap < p_.steps * kImageStepTaps; tap += kImageStepTaps) {
#pragma unroll
      for (int group = 0; group < kGroups; ++group, to += 128) {
        const int row = first_channel() + 32 * group + channel;
        const bool exists = row < p_.out_channels && tap < taps;
        cute::SM80_CP_ASYNC_CACHEALWAYS_ZFILL<uint2>::copy(
            static_cast<const uint2*>(p_.weights)[exists ? row * taps + tap : 0], *to, exists);
      }
    }
    cute::cp_async_fence();
  }

  // Each warp takes two rows of the tile.
  KEEL_DEVICE void multiply(const uint2* patch, float (&sums)[2][4 * kGroups][4]) const {
    const int lane = threadIdx.x % 32;
    const int row_pitch = p_.height.stride * p_.patch_width.value;
    const uint2* corner = patch + threadIdx.x / 32 * 2 * row_pitch + lane / 4 * p_.width.stride;
#pragma unroll 2
    for (int step = 0; step < p_.steps; ++step) {
      const uint2* tap = corner + tap_offsets_[step * kImageStepTaps + lane % 4];
      uint32_t a[2][4];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const uint2 pixel = tap[i / 2 * row_pitch + i % 2 * 8 * p_.width.stride];
        a[i / 2][i % 2] = pixel.x;
        a[i / 2][i % 2 + 2] = pixel.y;
      }
#pragma unroll
      for (int pair = 0; pair < 2 * kGroups; ++pair) {
        const uint4 b = weights_[(step * 2 * kGroups + pair) * 32 + lane];
#pragma unroll
        for (int row = 0; row < 2; ++row)
          product::multiply_add_wide<T, false>(sums[row] + 2 * pair, a[row], {b.x, b.y, b.z, b.w});
      }
    }
  }

  KEEL_DEVICE void finish(const Tile& tile, const float (&sums)[2][4 * kGroups][4]) const {
    const int channel = first_channel() + threadIdx.x % 4 * 8;
    float values[kGroups * 32];  // [group, row, half of the row, channel]
#pragma unroll
    for (int group = 0; group < kGroups; ++group) {
      Pack<float, 8> bias = {};
      if (p_.bias != nullptr && channel + 32 * group < p_.out_channels)
        bias = bias.load(p_.bias + channel + 32 * group);
#pragma unroll
      for (int i = 0; i < 32; ++i)
        values[32 * group + i] = fmaf(sums[i / 16][4 * group + i % 4][i / 4 % 4], p_.scale, bias[i % 8]);
    }
    product::activate<T>(p_.activation, values);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int row = tile.row + threadIdx.x / 32 * 2 + i / 2;
      const int column = tile.column + threadIdx.x % 32 / 4 + i % 2 * 8;
      if (row >= p_.height.output.value || column >= p_.width.output.value) continue;
      T* pixel = static_cast<T*>(p_.y) +
                 ((tile.group * p_.height.output.value + row) * p_.width.output.value + column) * p_.out_channels;
#pragma unroll
      for (int group = 0; group < kGroups; ++group) {
        if (channel + 32 * group < p_.out_channels)
          Pack<T, 8>::store(pixel + channel + 32 * group, values + 32 * group + 8 * i);
      }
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
    ImageBlock<T, channels / 32>(params, shared).run();                                  \
  }
KEEL_IMAGE_CONV(F16, 32)
KEEL_IMAGE_CONV(F16, 64)
KEEL_IMAGE_CONV(BF16, 32)
KEEL_IMAGE_CONV(BF16, 64)

}  // namespace keel::cuda
