// Chooses each token's experts, and sorts many choices into groups.
#include "backends/cuda/kernels/experts/params.h"
#include "backends/cuda/kernels/packs.cuh"

namespace keel::cuda::experts {
namespace {

// Ordered as a sort orders floats, and never 0 or the greatest integer.
KEEL_DEVICE uint32_t key_of(float score) {
  if (score != score) return ~1U;
  const uint32_t bits = score == 0 ? 0 : __float_as_uint(score);
  return bits >> 31 != 0 ? ~bits : bits | 1U << 31;
}

// Each thread counts the experts that come before its own.
template <class T>
KEEL_DEVICE void route(const RouteParams& p) {
  __shared__ Pack<uint32_t, 4> keys[kMostRoutedExperts / 4];
  __shared__ float best[kMostRoutedExperts];
  __shared__ float top, of_warps[kMostRoutedExperts / 32];
  const int expert = threadIdx.x;
  const bool is_real = expert < p.experts;
  const int index = blockIdx.x * p.experts + min(expert, p.experts - 1);
  begin_kernel();
  const auto score = static_cast<float>(static_cast<const T*>(p.scores)[index]);
  float share = p.weights != nullptr ? static_cast<float>(static_cast<const T*>(p.weights)[index]) : 0;
  const uint32_t key = is_real ? key_of(score) : 0;
  keys[expert / 4].items[expert % 4] = key;
  __syncthreads();
  int rank = 0;
#pragma unroll 8
  for (int i = 0; i < blockDim.x / 4; ++i) {
    const Pack<uint32_t, 4> others = keys[i];
#pragma unroll
    for (int j = 0; j < 4; ++j) rank += others.items[j] + (4 * i + j < expert ? 1 : 0) > key ? 1 : 0;
  }
  if (rank < p.count) p.chosen[blockIdx.x * p.count + rank] = expert;

  if (p.weights == nullptr) {
    if (rank == 0) top = score;
    __syncthreads();
    share = is_real ? expf(score - top) : 0;
    float total = share;
#pragma unroll
    for (int distance = 16; distance > 0; distance /= 2) total += __shfl_xor_sync(~0U, total, distance);
    of_warps[expert / 32] = total;
    __syncthreads();
    total = 0;
    for (int i = 0; i < blockDim.x / 32; ++i) total += of_warps[i];
    share /= total;
  }
  best[rank] = share;
  __syncthreads();
  if (rank >= p.count) return;
  float total = 0;
  for (int i = 0; i < p.count && p.normalises; ++i) total += best[i];
  p.shares[blockIdx.x * p.count + rank] = total == 0 ? share : share / total;
}

}  // namespace

#define KEEL_DEFINE(type) \
  extern "C" __global__ void __launch_bounds__(kMostRoutedExperts) route_##type(const RouteParams p) { route<type>(p); }
KEEL_DEFINE(F32)
KEEL_DEFINE(F16)
KEEL_DEFINE(BF16)

// The order of the groups and of their members varies from run to run, but no result depends on it.
extern "C" __global__ void __launch_bounds__(kSortThreads) sort_choices(const SortParams p) {
  extern __shared__ int of_experts[];  // their choices so far, and then their first groups
  __shared__ int groups;
  for (int expert = threadIdx.x; expert < p.experts; expert += kSortThreads) of_experts[expert] = 0;
  if (threadIdx.x == 0) groups = 0;
  begin_kernel();
  __syncthreads();
  for (int choice = threadIdx.x; choice < p.choices; choice += kSortThreads)
    p.ranks[choice] = atomicAdd(of_experts + p.chosen[choice], 1);
  __syncthreads();
  for (int expert = threadIdx.x; expert < p.experts; expert += kSortThreads) {
    const int rows = of_experts[expert];
    const int count = (rows + p.group_rows - 1) / p.group_rows;
    of_experts[expert] = atomicAdd(&groups, count);
    for (int i = 0; i < count; ++i)
      p.groups[of_experts[expert] + i] = {expert, min(rows - i * p.group_rows, p.group_rows)};
  }
  __syncthreads();
  for (int group = groups + threadIdx.x; group < p.group_count; group += kSortThreads) p.groups[group] = {};
  for (int choice = threadIdx.x; choice < p.choices; choice += kSortThreads)
    p.members[of_experts[p.chosen[choice]] * p.group_rows + p.ranks[choice]] = choice;
}

}  // namespace keel::cuda::experts
