// Group and instance norm with channels innermost: the moments of short strips in one pass, their combination for each
// group, and a last pass that applies the result. Those are three launches, or one in which a block or a cluster has
// whole groups and finds them in its cache for the last pass.
#include "backends/cuda/kernels/group_norm.h"
#include "backends/cuda/kernels/packs.cuh"
#include "backends/cuda/kernels/product/activation.cuh"

namespace keel::cuda {
namespace {

// One thread's pixels and channels.
template <class T, int kLanes>
struct Strip {
  static constexpr int kBatch = 4;
  // Loads that are in flight together.
  struct Batch {
    Pack<T, kLanes> packs[kBatch];
  };

  const GroupNormParams& p;
  int image, strip, channel;

  static KEEL_DEVICE Strip of(const GroupNormParams& p, int thread) {
    const auto [line, pack] = product::divide(thread, p.packs);
    const auto [image, strip] = product::divide(line, p.strips);
    return {p, image, strip, pack * kLanes};
  }

  KEEL_DEVICE int offset(int pixel) const { return (image * p.pixels + pixel) * p.channels + channel; }

  KEEL_DEVICE Pack<T, kLanes> bias() const {
    if (p.bias == nullptr) return {};
    return Pack<T, kLanes>::load(static_cast<const T*>(p.bias) + image * p.bias_stride + channel);
  }

  KEEL_DEVICE Batch load(unsigned first) const {
    Batch batch;
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const int pixel = min(first + i * p.strips.value, p.pixels - 1U);
      batch.packs[i] = Pack<T, kLanes>::load(static_cast<const T*>(p.x) + offset(pixel));
    }
    return batch;
  }

  // Calls `visit(pixel, elements)`. `batch` is the strip's first.
  template <class Visit>
  KEEL_DEVICE void for_each(Batch batch, const Visit& visit) const {
#pragma unroll 1
    for (unsigned first = strip;;) {
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (first + i * p.strips.value < p.pixels) visit(first + i * p.strips.value, batch.packs[i]);
      }
      first += kBatch * p.strips.value;
      if (first >= p.pixels) return;
      batch = load(first);
    }
  }
};

KEEL_DEVICE float length_of(const GroupNormParams& p, int strip) {
  return product::divide(p.pixels - 1 - strip, p.strips).quotient + 1;
}

// Deviations from the strip's first element cancel little, since a strip is short.
template <class T, int kLanes>
KEEL_DEVICE void store_moments(const Strip<T, kLanes>& strip, float* to_means, float* to_squares) {
  const auto batch = strip.load(strip.strip);
  const Pack<T, kLanes> bias = strip.bias();
  const Pack<T, kLanes> pivot = batch.packs[0];
  float sums[kLanes] = {};
  float squares[kLanes] = {};
  strip.for_each(batch, [&](int, const Pack<T, kLanes>& x) {
#pragma unroll
    for (int i = 0; i < kLanes; ++i) {
      sums[i] += x[i] - pivot[i];
      squares[i] = fmaf(x[i] - pivot[i], x[i] - pivot[i], squares[i]);
    }
  });
  const float share = 1 / length_of(strip.p, strip.strip);
#pragma unroll
  for (int i = 0; i < kLanes; ++i) {
    squares[i] = fmaf(-sums[i] * share, sums[i], squares[i]);
    sums[i] = fmaf(sums[i], share, pivot[i]) + bias[i];
  }
  Pack<float, kLanes>::store(to_means, sums);
  Pack<float, kLanes>::store(to_squares, squares);
}

template <class T, int kLanes>
KEEL_DEVICE void find_moments(const GroupNormParams& p, int thread) {
  const auto strip = Strip<T, kLanes>::of(p, thread);
  begin_kernel();
  store_moments(strip, p.means + thread * kLanes, p.squares + thread * kLanes);
}

KEEL_DEVICE float warp_sum(float value) {
#pragma unroll
  for (int distance = 16; distance > 0; distance /= 2) value += __shfl_xor_sync(~0U, value, distance);
  return value;
}

// Over the block, in a fixed order, through one float of `shared` for each warp.
KEEL_DEVICE float block_sum(float value, float* shared) {
  value = warp_sum(value);
  if (threadIdx.x % 32 == 0) shared[threadIdx.x / 32] = value;
  __syncthreads();
  float total = 0;
#pragma unroll 4
  for (int warp = 0; warp < blockDim.x / 32; ++warp) total += shared[warp];
  return total;
}

KEEL_DEVICE float inverse_deviation(const GroupNormParams& p, float variance) {
  return rsqrtf((variance < 0 ? 0 : variance) + p.epsilon);
}

// y = x * factor + offset
struct Line {
  float factor, offset;
};

KEEL_DEVICE Line line_of(float mean, float unit, float scale, float shift) {
  return {unit * scale, fmaf(-mean, unit * scale, shift)};
}

template <class Out, class In, int kLanes>
KEEL_DEVICE void apply(const Strip<In, kLanes>& strip, const typename Strip<In, kLanes>::Batch& first,
                       const Pack<float, kLanes>& factors, Pack<float, kLanes> offsets) {
  if (strip.p.bias != nullptr) {
    const Pack<In, kLanes> bias = strip.bias();
#pragma unroll
    for (int i = 0; i < kLanes; ++i) offsets.items[i] = fmaf(bias[i], factors[i], offsets[i]);
  }
  strip.for_each(first, [&](int pixel, const Pack<In, kLanes>& x) {
    float values[kLanes];
#pragma unroll
    for (int i = 0; i < kLanes; ++i) values[i] = fmaf(x[i], factors[i], offsets[i]);
    product::activate<Out>(strip.p.activation, values);
    Pack<Out, kLanes>::store(static_cast<Out*>(strip.p.y) + strip.offset(pixel), values);
  });
}

template <class In, class Out, int kLanes>
KEEL_DEVICE void apply_lines(const GroupNormParams& p, int thread) {
  const auto strip = Strip<In, kLanes>::of(p, thread);
  const int line = strip.image * p.channels + strip.channel;
  begin_kernel();
  apply<Out>(strip, strip.load(strip.strip), Pack<float, kLanes>::load(p.factors + line),
             Pack<float, kLanes>::load(p.offsets + line));
}

struct alignas(16) Moments {
  float count = 0;
  float mean = 0;
  float squares = 0;  // of the deviations from the mean
};

// Of the parts of all the warp's threads. The first thread's first part is empty only if all are.
template <int kParts>
KEEL_DEVICE Moments merge_in_warp(const Moments (&parts)[kParts]) {
  const float pivot = __shfl_sync(~0U, parts[0].mean, 0);
  Moments all;
#pragma unroll
  for (const Moments& part : parts) {
    all.count += part.count;
    all.mean = fmaf(part.mean - pivot, part.count, all.mean);
  }
  all.count = warp_sum(all.count);
  all.mean = pivot + warp_sum(all.mean) / fmaxf(all.count, 1);
#pragma unroll
  for (const Moments& part : parts)
    all.squares += fmaf((part.mean - all.mean) * part.count, part.mean - all.mean, part.squares);
  all.squares = warp_sum(all.squares);
  return all;
}

// The blocks along the grid's x. The host makes more than one only on Hopper.
struct Cluster {
  static KEEL_DEVICE void announce_start() {
#if __CUDA_ARCH__ == 900
    if (gridDim.x > 1) asm volatile("barrier.cluster.arrive.relaxed;");
#else
    if (gridDim.x > 1) __trap();
#endif
  }

  // Every thread calls it. Afterwards each block's `place` has the value of the warp that gave that place.
  static KEEL_DEVICE void share(Moments* place, const Moments& value) {
    const unsigned lane = threadIdx.x % 32;
#if __CUDA_ARCH__ == 900
    if (gridDim.x > 1) {
      asm volatile("barrier.cluster.wait;" ::: "memory");
      if (lane < gridDim.x) *static_cast<Moments*>(__cluster_map_shared_rank(place, lane)) = value;
      asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
      return;
    }
#endif
    if (lane == 0) *place = value;
    __syncthreads();
  }
};

template <class In, class Out, int kLanes>
KEEL_DEVICE void normalise_bundle(const GroupNormParams& p, const GroupBundle& bundle) {
  constexpr int kWarps = kBundleThreads / 32;
  __shared__ alignas(16) float means[kBundleThreads * kLanes], squares[kBundleThreads * kLanes];
  __shared__ Moments of_warps[kWarps * kMostBundleBlocks];  // by group, then block, then warp
  __shared__ float2 of_groups[kMostBundleGroups];           // the mean and the inverse deviation

  Cluster::announce_start();
  const int lane = threadIdx.x % 32;
  const int warp = threadIdx.x / 32;
  const int first_strip = blockIdx.x * bundle.strips;
  const int strips = min(bundle.strips, p.strips.value - first_strip);
  const product::Division own = product::divide(threadIdx.x, bundle.packs);
  const product::Division place = product::divide(blockIdx.y, bundle.per_image);
  const int channels = bundle.packs.value * kLanes;
  const Strip<In, kLanes> strip{p, place.quotient, first_strip + own.quotient,
                                place.remainder * channels + own.remainder * kLanes};
  const product::Division lengths = product::divide(p.pixels, p.strips);
  const float length = lengths.quotient;
  const int longer = lengths.remainder;  // this many strips have a pixel more
  const bool has_strip = own.quotient < strips;
  begin_kernel();
  if (p.scale != nullptr) prefetch_to_l2(p.scale + strip.channel);
  if (p.shift != nullptr) prefetch_to_l2(p.shift + strip.channel);
  if (has_strip) store_moments(strip, means + threadIdx.x * kLanes, squares + threadIdx.x * kLanes);
  __syncthreads();

  const auto [group, member] = product::divide(warp, bundle.warps);
  Moments parts[kLanes];
#pragma unroll
  for (int i = 0; i < kLanes; ++i) {
    const auto [row, column] = product::divide((i * bundle.warps.value + member) * 32 + lane, p.width);
    const int at = row * channels + group * p.width.value + column;
    if (row < strips) parts[i] = {first_strip + row < longer ? length + 1 : length, means[at], squares[at]};
  }
  const Moments merged = merge_in_warp(parts);

  // These arrive while the blocks wait for each other.
  const auto batch = strip.load(strip.strip);
  Pack<float, kLanes> factors, offsets;
#pragma unroll
  for (int i = 0; i < kLanes; ++i) {
    factors.items[i] = p.scale != nullptr ? p.scale[strip.channel + i] : 1;
    offsets.items[i] = p.shift != nullptr ? p.shift[strip.channel + i] : 0;
  }
  const int sharers = gridDim.x * bundle.warps.value;
  Cluster::share(of_warps + group * sharers + blockIdx.x * bundle.warps.value + member, merged);

  if (member == 0) {
    Moments shares[kWarps * kMostBundleBlocks / 32];
#pragma unroll
    for (int i = 0; i < kWarps * kMostBundleBlocks / 32; ++i) {
      if (i * 32 + lane < sharers) shares[i] = of_warps[group * sharers + i * 32 + lane];
    }
    const Moments whole = merge_in_warp(shares);
    if (lane == 0) of_groups[group] = {whole.mean, inverse_deviation(p, whole.squares / whole.count)};
  }
  __syncthreads();

  if (!has_strip) return;
#pragma unroll
  for (int i = 0; i < kLanes; ++i) {
    const float2 found = of_groups[product::divide(own.remainder * kLanes + i, p.width).quotient];
    const Line line = line_of(found.x, found.y, factors[i], offsets[i]);
    factors.items[i] = line.factor;
    offsets.items[i] = line.offset;
  }
  apply<Out>(strip, batch, factors, offsets);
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
  const float unit = inverse_deviation(p, variance);
  for (int channel = first_channel + threadIdx.x; channel < first_channel + p.width.value; channel += blockDim.x) {
    const Line line =
        line_of(mean, unit, p.scale != nullptr ? p.scale[channel] : 1, p.shift != nullptr ? p.shift[channel] : 0);
    p.factors[place.quotient * p.channels + channel] = line.factor;
    p.offsets[place.quotient * p.channels + channel] = line.offset;
  }
}

#define KEEL_STRIP_KERNEL(name, ...)                                                        \
  extern "C" __global__ void __launch_bounds__(kGroupNormThreads) name(GroupNormParams p) { \
    const unsigned thread = blockIdx.x * kGroupNormThreads + threadIdx.x;                   \
    if (thread < p.threads) __VA_ARGS__(p, thread);                                         \
  }
#define KEEL_APPLY(In, Out, lanes)                                                      \
  KEEL_STRIP_KERNEL(group_apply_##lanes##_##In##_##Out, apply_lines<In, Out, lanes>)    \
  extern "C" __global__ void __launch_bounds__(kBundleThreads, sizeof(In) == 2 ? 2 : 1) \
      group_norm_##lanes##_##In##_##Out(GroupNormParams p, GroupBundle bundle) {        \
    normalise_bundle<In, Out, lanes>(p, bundle);                                        \
  }
#define KEEL_TYPED(T, lanes) \
  KEEL_STRIP_KERNEL(group_moments_##lanes##_##T, find_moments<T, lanes>) KEEL_APPLY(T, T, lanes)
#define KEEL_LANES(lanes) \
  KEEL_TYPED(F32, lanes)  \
  KEEL_TYPED(F16, lanes) KEEL_TYPED(BF16, lanes) KEEL_APPLY(F32, F16, lanes) KEEL_APPLY(F32, BF16, lanes)
KEEL_LANES(8)
KEEL_LANES(1)

}  // namespace keel::cuda
