// Group and instance norm with channels innermost: the moments of short strips in one pass, their combination for each
// group, and a last pass that applies the result.
#include "backends/cuda/kernels/group_norm.h"
#include "backends/cuda/kernels/packs.cuh"
#include "backends/cuda/kernels/product/activation.cuh"

namespace keel::cuda {
namespace {

// One thread's pixels and channels.
template <class T, int kLanes>
struct Strip {
  const GroupNormParams& p;
  int image, strip, channel;

  KEEL_DEVICE Strip(const GroupNormParams& params, int thread) : p(params) {
    const auto [line, pack] = product::divide(thread, p.packs);
    const product::Division place = product::divide(line, p.strips);
    image = place.quotient;
    strip = place.remainder;
    channel = pack * kLanes;
  }

  KEEL_DEVICE int offset(int pixel) const { return (image * p.pixels + pixel) * p.channels + channel; }
  KEEL_DEVICE Pack<T, kLanes> load(int pixel) const {
    return Pack<T, kLanes>::load(static_cast<const T*>(p.x) + offset(pixel));
  }

  // Calls `visit(pixel, elements)`, with several loads in flight.
  template <class Visit>
  KEEL_DEVICE void for_each(const Visit& visit) const {
    constexpr int kBatch = 4;
#pragma unroll 1
    for (unsigned first = strip; first < p.pixels; first += kBatch * p.strips.value) {
      Pack<T, kLanes> packs[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) packs[i] = load(min(first + i * p.strips.value, p.pixels - 1U));
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (first + i * p.strips.value < p.pixels) visit(first + i * p.strips.value, packs[i]);
      }
    }
  }
};

KEEL_DEVICE float length_of(const GroupNormParams& p, int strip) {
  return product::divide(p.pixels - 1 - strip, p.strips).quotient + 1;
}

// Deviations from the strip's first element cancel little, since a strip is short.
template <class T, int kLanes>
KEEL_DEVICE void find_moments(const GroupNormParams& p, int thread) {
  const Strip<T, kLanes> strip(p, thread);
  begin_kernel();
  const Pack<T, kLanes> pivot = strip.load(strip.strip);
  float sums[kLanes] = {};
  float squares[kLanes] = {};
  strip.for_each([&](int, const Pack<T, kLanes>& x) {
#pragma unroll
    for (int i = 0; i < kLanes; ++i) {
      sums[i] += x[i] - pivot[i];
      squares[i] = fmaf(x[i] - pivot[i], x[i] - pivot[i], squares[i]);
    }
  });
  const float share = 1 / length_of(p, strip.strip);
#pragma unroll
  for (int i = 0; i < kLanes; ++i) {
    squares[i] = fmaf(-sums[i] * share, sums[i], squares[i]);
    sums[i] = fmaf(sums[i], share, pivot[i]);
  }
  Pack<float, kLanes>::store(p.means + thread * kLanes, sums);
  Pack<float, kLanes>::store(p.squares + thread * kLanes, squares);
}

// Over the block, in a fixed order, through one float of `shared` for each warp.
KEEL_DEVICE float block_sum(float value, float* shared) {
#pragma unroll
  for (int distance = 16; distance > 0; distance /= 2) value += __shfl_xor_sync(~0U, value, distance);
  if (threadIdx.x % 32 == 0) shared[threadIdx.x / 32] = value;
  __syncthreads();
  float total = 0;
#pragma unroll 4
  for (int warp = 0; warp < blockDim.x / 32; ++warp) total += shared[warp];
  return total;
}

template <class In, class Out, int kLanes>
KEEL_DEVICE void apply_lines(const GroupNormParams& p, int thread) {
  const Strip<In, kLanes> strip(p, thread);
  begin_kernel();
  const auto factors = Pack<float, kLanes>::load(p.factors + strip.image * p.channels + strip.channel);
  const auto offsets = Pack<float, kLanes>::load(p.offsets + strip.image * p.channels + strip.channel);
  strip.for_each([&](int pixel, const Pack<In, kLanes>& x) {
    float values[kLanes];
#pragma unroll
    for (int i = 0; i < kLanes; ++i) values[i] = fmaf(x[i], factors[i], offsets[i]);
    product::activate<Out>(p.activation, values);
    Pack<Out, kLanes>::store(static_cast<Out*>(p.y) + strip.offset(pixel), values);
  });
}

}  // namespace

// A block for each group of each image.
extern "C" __global__ void __launch_bounds__(1024) group_lines(GroupNormParams p) {
  __shared__ float shared[2][32];
  const product::Division place = product::divide(blockIdx.x, p.groups);
  const int first_channel = place.remainder * p.width.value;
  const float share = 1 / (static_cast<float>(p.pixels) * p.width.value);
  const auto average = [&](float* memory, const auto& term) {
    float sum = 0;
#pragma unroll 4
    for (unsigned i = threadIdx.x; i < p.strips.value * p.width.value; i += blockDim.x) {
      const auto [strip, channel] = product::divide(i, p.width);
      sum +=
          term((place.quotient * p.strips.value + strip) * p.channels + first_channel + channel, length_of(p, strip));
    }
    return block_sum(sum, memory) * share;
  };
  begin_kernel();
  const float pivot = p.means[place.quotient * p.strips.value * p.channels + first_channel];
  const float mean = pivot + average(shared[0], [&](int at, float length) { return (p.means[at] - pivot) * length; });
  const float variance = average(shared[1], [&](int at, float length) {
    return fmaf((p.means[at] - mean) * length, p.means[at] - mean, p.squares[at]);
  });
  const float unit = rsqrtf((variance < 0 ? 0 : variance) + p.epsilon);
  for (int channel = first_channel + threadIdx.x; channel < first_channel + p.width.value; channel += blockDim.x) {
    const float factor = p.scale != nullptr ? unit * p.scale[channel] : unit;
    p.factors[place.quotient * p.channels + channel] = factor;
    p.offsets[place.quotient * p.channels + channel] = fmaf(-mean, factor, p.shift != nullptr ? p.shift[channel] : 0);
  }
}

#define KEEL_STRIP_KERNEL(name, ...)                                                        \
  extern "C" __global__ void __launch_bounds__(kGroupNormThreads) name(GroupNormParams p) { \
    const unsigned thread = blockIdx.x * kGroupNormThreads + threadIdx.x;                   \
    if (thread < p.threads) __VA_ARGS__(p, thread);                                         \
  }
#define KEEL_APPLY(In, Out, lanes) KEEL_STRIP_KERNEL(group_apply_##lanes##_##In##_##Out, apply_lines<In, Out, lanes>)
#define KEEL_TYPED(T, lanes) \
  KEEL_STRIP_KERNEL(group_moments_##lanes##_##T, find_moments<T, lanes>) KEEL_APPLY(T, T, lanes)
#define KEEL_LANES(lanes) \
  KEEL_TYPED(F32, lanes)  \
  KEEL_TYPED(F16, lanes) KEEL_TYPED(BF16, lanes) KEEL_APPLY(F32, F16, lanes) KEEL_APPLY(F32, BF16, lanes)
KEEL_LANES(8)
KEEL_LANES(1)

}  // namespace keel::cuda
