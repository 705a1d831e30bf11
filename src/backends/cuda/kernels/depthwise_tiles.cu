// Depthwise convolution of 16-bit elements under a square window of stride 1. A warp takes a square of outputs in 32
// channels, one for each lane. With its inputs in shared memory and its weights in registers, it needs no addresses or
// bounds tests between the multiplications.
#include <algorithm>

#include "backends/cuda/kernels/depthwise.h"
#include "backends/cuda/kernels/packs.cuh"
#include "backends/cuda/kernels/product/activation.cuh"

namespace keel::cuda {
namespace {

template <class T, int kTaps, int kSide>
class Square {
 public:
  static constexpr int kReach = kSide + kTaps - 1;
  // Holds the inputs, and later the sums as float32.
  static constexpr int kBytes = std::max(kReach * kReach * 2, kSide * kSide * 4) * kTileChannels;

  // To move data, four lanes share a pixel, with eight channels each.
  KEEL_DEVICE Square(const DepthwiseParams& p, int warp, char* memory) : p_(p), memory_(memory) {
    const auto [square, pack] = product::divide(warp, p.packs);
    const auto [line, across] = product::divide(square, p.squares);
    const auto [image, down] = product::divide(line, p.strips);
    image_ = image;
    row_ = down * kSide;
    column_ = across * kSide + lane() / 4;
    first_channel_ = pack * kTileChannels;
    channel_ = first_channel_ + lane() % 4 * 8;
  }

  KEEL_DEVICE void run() {
    begin_kernel();
    stage_inputs();
    float weights[kTaps * kTaps];
    const T* own = static_cast<const T*>(p_.weights) + min(first_channel_ + lane(), p_.channels - 1);
#pragma unroll
    for (int tap = 0; tap < kTaps * kTaps; ++tap, own += p_.channels) weights[tap] = static_cast<float>(*own);
    __syncwarp();
    multiply(weights);
    __syncwarp();
    if (lane() / 4 < kSide && column_ < p_.width.output.value && channel_ < p_.channels) finish();
  }

 private:
  using Elements = Pack<T, 8>;

  KEEL_DEVICE static int lane() { return threadIdx.x % 32; }

  KEEL_DEVICE void stage_inputs() const {
    const int row_elements = p_.width.input * p_.channels;
    const int y = row_ - p_.height.pad;
    Elements held[2][kReach];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int x = column_ - p_.width.pad + 8 * half;
      const bool is_read =
          lane() / 4 + 8 * half < kReach && static_cast<unsigned>(x) < p_.width.input && channel_ < p_.channels;
      const unsigned rows = is_read ? p_.height.input : 0;
      const T* from = static_cast<const T*>(p_.x) + channel_ +
                      (int64_t{image_ * p_.height.input + y} * row_elements + int64_t{x} * p_.channels);
#pragma unroll
      for (int i = 0; i < kReach; ++i, from += row_elements) {
        held[half][i] = static_cast<unsigned>(y + i) < rows ? Elements::load(from) : Elements{};
      }
    }
#pragma unroll
    for (int i = 0; i < 2 * kReach; ++i) {
      const int half = i / kReach;
      if (lane() / 4 + 8 * half >= kReach) continue;
      reinterpret_cast<Elements*>(memory_)[i % kReach * kReach * 4 + 32 * half + lane()] = held[half][i % kReach];
    }
  }

  KEEL_DEVICE void multiply(const float (&weights)[kTaps * kTaps]) const {
    float sums[kSide][kSide] = {};
#pragma unroll
    for (int y = 0; y < kReach; ++y) {
#pragma unroll
      for (int x = 0; x < kReach; ++x) {
        const auto input =
            static_cast<float>(reinterpret_cast<const T*>(memory_)[(y * kReach + x) * kTileChannels + lane()]);
#pragma unroll
        for (int down = 0; down < kTaps; ++down) {
#pragma unroll
          for (int across = 0; across < kTaps; ++across) {
            if (y < down || y - down >= kSide || x < across || x - across >= kSide) continue;
            sums[y - down][x - across] = fmaf(input, weights[down * kTaps + across], sums[y - down][x - across]);
          }
        }
      }
    }
    __syncwarp();
#pragma unroll
    for (int i = 0; i < kSide * kSide; ++i) {
      reinterpret_cast<float*>(memory_)[i * kTileChannels + lane()] = sums[i / kSide][i % kSide];
    }
  }

  KEEL_DEVICE void finish() const {
    Pack<float, 8> bias{};
    if (p_.bias != nullptr) bias = Pack<float, 8>::load(p_.bias + channel_);
    const int row_elements = p_.width.output.value * p_.channels;
    unsigned offset = (image_ * p_.height.output.value + row_) * row_elements + column_ * p_.channels + channel_;
#pragma unroll 1
    for (int row = 0; row < min(kSide, p_.height.output.value - row_); ++row, offset += row_elements) {
      const auto sums = reinterpret_cast<const Pack<float, 8>*>(memory_)[row * kSide * 4 + lane()];
      float values[8];
#pragma unroll
      for (int i = 0; i < 8; ++i) values[i] = fmaf(sums[i], p_.scale, bias[i]);
      if (p_.residual != nullptr) {
        const Elements residual = Elements::load(static_cast<const T*>(p_.residual) + offset);
#pragma unroll
        for (int i = 0; i < 8; ++i) values[i] += residual[i];
      }
      product::activate<T>(p_.activation, values);
      Elements::store(static_cast<T*>(p_.y) + offset, values);
    }
  }

  const DepthwiseParams& p_;
  char* memory_;
  int image_, row_, column_, first_channel_, channel_;
};

}  // namespace

#define KEEL_TYPED(T, name, taps, side)                                                                     \
  extern "C" __global__ void __launch_bounds__(kTileThreads, 6) depthwise_##name##_##T(DepthwiseParams p) { \
    __shared__ __align__(16) char shared[kTileThreads / 32][Square<T, taps, side>::kBytes];                 \
    const unsigned thread = blockIdx.x * kTileThreads + threadIdx.x;                                        \
    if (thread < p.threads) Square<T, taps, side>(p, thread / 32, shared[threadIdx.x / 32]).run();          \
  }
#define KEEL_VARIANT(...) KEEL_TYPED(F16, __VA_ARGS__) KEEL_TYPED(BF16, __VA_ARGS__)
KEEL_DEPTHWISE_TILES(KEEL_VARIANT)

}  // namespace keel::cuda
