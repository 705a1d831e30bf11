// Greedy non-maximum suppression. A block takes a row's boxes in batches, one for each thread. All threads test theirs
// against those kept so far, and the warps take turns to settle their own 32, which is the only serial part.
#include "backends/cuda/kernels/selection.cuh"

namespace keel::cuda {
namespace {

constexpr int kBatch = 8;  // kept boxes whose loads are in flight together

// A box is (low y, low x, high y, high x). The intrinsics keep products from being fused into sums.
__device__ float area(const float4& box) { return __fmul_rn(box.z - box.x, box.w - box.y); }

__device__ bool overlaps(const float4& a, const float4& b, float threshold) {
  const float height = fmaxf(fminf(a.z, b.z) - fmaxf(a.x, b.x), 0);
  const float width = fmaxf(fminf(a.w, b.w) - fmaxf(a.y, b.y), 0);
  const float intersection = __fmul_rn(height, width);
  // Most pairs are far enough under the threshold to need no division.
  if ((threshold >= 0) & (intersection <= 0.99F * threshold * fminf(area(b), 1e30F))) return false;
  return area(a) > 0 && area(b) > 0 && intersection / (area(a) + area(b) - intersection) > threshold;
}

__device__ float4 from_lane(const float4& box, int lane) {
  return {__shfl_sync(~0U, box.x, lane), __shfl_sync(~0U, box.y, lane), __shfl_sync(~0U, box.z, lane),
          __shfl_sync(~0U, box.w, lane)};
}

}  // namespace

extern "C" __global__ void __launch_bounds__(kNmsThreads) nms(NmsParams p) {
  begin_kernel();
  __shared__ uint32_t published;
  const size_t row = static_cast<size_t>(blockIdx.x) * p.count;
  float4* const kept_boxes = static_cast<float4*>(p.kept_boxes) + static_cast<size_t>(blockIdx.x) * p.limit;
  const float threshold = *p.threshold;
  const int lane = threadIdx.x % 32;
  uint32_t kept_count = 0;

  for (uint32_t first = 0; first < p.count; first += kNmsThreads) {
    const uint32_t index = first + threadIdx.x;
    bool undecided = index < p.count && kept_count < p.limit && p.candidates[row + index] != 0;
    const float4 box = undecided ? static_cast<const float4*>(p.boxes)[row + index] : float4{};
    bool is_kept = false;
    uint32_t tested = 0;
    for (int turn = 0; turn < kNmsThreads / 32 && kept_count < p.limit; ++turn) {
      for (; undecided && tested < kept_count; tested = min(tested + kBatch, kept_count)) {
        float4 kept[kBatch];
#pragma unroll
        for (int i = 0; i < kBatch; ++i) kept[i] = kept_boxes[min(tested + i, kept_count - 1)];
#pragma unroll
        for (const float4& each : kept) undecided &= !overlaps(each, box, threshold);
      }
      if (!__syncthreads_or(undecided)) break;
      if (threadIdx.x / 32 == turn) {
        for (unsigned open = __ballot_sync(~0U, undecided); open != 0 && kept_count < p.limit; ++kept_count) {
          const int winner = __ffs(open) - 1;
          const float4 best = from_lane(box, winner);
          if (lane == winner) {
            kept_boxes[kept_count] = box;
            is_kept = true;
          }
          undecided = undecided && lane != winner && !overlaps(best, box, threshold);
          open = __ballot_sync(~0U, undecided);
        }
        if (lane == 0) published = kept_count;
      }
      __syncthreads();
      kept_count = published;
    }
    if (index < p.count) p.kept[row + index] = is_kept;
  }
}

}  // namespace keel::cuda
