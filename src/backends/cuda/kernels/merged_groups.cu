// A NaN or an infinity in one of several merged groups meets the zero weights of the others, and gives NaN in them all.
// So one output from each of two groups shows where that happened, and there the groups are computed again one by one.
#include "backends/cuda/kernels/merged_groups.h"
#include "backends/cuda/kernels/packs.cuh"
#include "backends/cuda/kernels/product/activation.cuh"

namespace keel::cuda {
namespace {

using product::divide;

// `place` counts the merged groups of all pixels.
template <class T>
KEEL_DEVICE void convolve_separately(const MergedGroupParams& p, int place, int filter) {
  const product::Output& output = p.output;
  const auto [pixel, group] = divide(place, p.groups);
  const product::Corner corner = product::window_corner(pixel, p.height, p.width);
  const int taps = p.height.taps.value * p.width.taps.value;
  const int channel = group * output.n + filter;
  const int first = filter / p.part_filters * p.part_channels;
  float sum = 0;
  for (int tap = 0; tap < taps; ++tap) {
    const auto [down, across] = divide(tap, p.width.taps);
    const int y = corner.y + down * p.height.dilation;
    const int x = corner.x + across * p.width.dilation;
    if (y < 0 || y >= p.height.input || x < 0 || x >= p.width.input) continue;
    const int64_t source = (int64_t{corner.image} * p.height.input + y) * p.width.input + x;
    const T* inputs = static_cast<const T*>(p.x) + (source * p.groups.value + group) * p.in_channels + first;
    const T* weights = static_cast<const T*>(p.weights) + (int64_t{channel} * taps + tap) * p.in_channels + first;
    for (int i = 0; i < p.part_channels; ++i)
      sum = fmaf(static_cast<float>(inputs[i]), static_cast<float>(weights[i]), sum);
  }
  const int index = place * output.n + filter;
  float value[1] = {fmaf(sum, output.scale, output.bias != nullptr ? output.bias[channel] : 0)};
  if (output.residual != nullptr) value[0] += static_cast<float>(static_cast<const T*>(output.residual)[index]);
  product::activate<T>(output.activation, value);
  static_cast<T*>(output.y)[index] = static_cast<T>(value[0]);
}

template <class T>
KEEL_DEVICE void separate_groups(const MergedGroupParams& p) {
  const unsigned place = blockIdx.x * kSeparatingThreads + threadIdx.x;
  const int lane = threadIdx.x % 32;
  begin_kernel();
  bool is_spoiled = false;
  if (place < p.output.m * p.groups.value) {
    const T* pair = static_cast<const T*>(p.output.y) + place * p.output.n + p.part_filters - 1;
    is_spoiled = isnan(static_cast<float>(pair[0])) | isnan(static_cast<float>(pair[1]));
  }
  unsigned left = __ballot_sync(~0U, is_spoiled);
  __syncwarp();  // Other lanes now overwrite what this one read.
  for (; left != 0; left &= left - 1) {
    for (int filter = lane; filter < p.output.n; filter += 32)
      convolve_separately<T>(p, place - lane + __ffs(left) - 1, filter);
  }
}

}  // namespace

#define KEEL_SEPARATE_GROUPS(T)                                                                               \
  extern "C" __global__ void __launch_bounds__(kSeparatingThreads) separate_groups_##T(MergedGroupParams p) { \
    separate_groups<T>(p);                                                                                    \
  }
KEEL_SEPARATE_GROUPS(F32)
KEEL_SEPARATE_GROUPS(F16)
KEEL_SEPARATE_GROUPS(BF16)

}  // namespace keel::cuda
