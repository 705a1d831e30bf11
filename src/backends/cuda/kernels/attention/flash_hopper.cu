// Attention on TMA and wgmma. A block takes one head and 64 queries a warpgroup. Its first thread keeps a ring of keys
// and values filled; the other blocks on the multiprocessor use the tensor cores during its softmax.
#include "backends/cuda/kernels/attention/rows.cuh"
#include "backends/cuda/kernels/product/ring.cuh"
#include "backends/cuda/kernels/product/wgmma.cuh"

namespace keel::cuda::attention {

struct FlashBarriers {
  uint64_t queries;
  uint64_t full[kMaxStages];
  uint64_t empty[kMaxStages];
  int ticket;
};

// 64 rows of queries, keys or values in shared memory. Rows of more than 128 bytes are cut into panels.
template <int kDepth>
struct Matrix {
  static constexpr int kRowBytes = std::min(2 * kDepth, kBlockBytes);
  static constexpr int kPanelBytes = 64 * kRowBytes;
  static constexpr int kBytes = 64 * 2 * kDepth;

  char* memory;

  KEEL_DEVICE void load(const TensorMap& map, uint64_t* barrier, int batch, int head, int row) const {
#pragma unroll
    for (int panel = 0; panel < kBytes / kPanelBytes; ++panel) {
      cute::SM90_TMA_LOAD_4D::copy(&map, barrier, kCacheHint, memory + panel * kPanelBytes, 64 * panel, row, head,
                                   batch);
    }
  }

  // The whole block calls it. Swizzling keeps each row of a panel in its place.
  KEEL_DEVICE void clear_from(int row) const {
#pragma unroll 1
    for (int offset = 16 * threadIdx.x; offset < kBytes; offset += 16 * blockDim.x) {
      if (offset % kPanelBytes >= row * kRowBytes) *reinterpret_cast<uint4*>(memory + offset) = {};
    }
    cutlass::arch::fence_view_async_shared();
    __syncthreads();
  }

  // Where TMA would put eight elements, in rows of 128 bytes.
  KEEL_DEVICE char* octet(int row, int column) const {
    return memory + column / 64 * kPanelBytes + swizzled(row, column % 64 / 8);
  }

  // From a row that is a multiple of 8, and a column that is one of 16.
  KEEL_DEVICE uint64_t at(int row, int column) const {
    const uint64_t origin = describe<kRowBytes>(memory, 8 * kRowBytes, kPanelBytes);
    return moved(origin, (column / 64 * kPanelBytes + row * kRowBytes + column % 64 * 2) / 16);
  }
};

// Shared memory holds the barriers, the ring, and then each warpgroup's queries.
template <class T, int kDepth, bool kGeneral>
KEEL_DEVICE void flash_hopper(const HopperParams& all, const PromptParams& prompt) {
  using Rows = Matrix<kDepth>;
  extern __shared__ __align__(1024) char shared[];
  const Params& params = all.common;
  auto& barriers = *reinterpret_cast<FlashBarriers*>(shared);
  const int warp = warp_index();
  const int warpgroups = blockDim.x / 128;
  const Place place = place_of_block<kGeneral>(params);
  const bool loads_queries = !kGeneral || prompt.jobs == 0;
  const auto keys_in = [&](int stage) { return Rows{shared + kBarrierBytes + stage * 2 * Rows::kBytes}; };
  const auto values_in = [&](int stage) { return Rows{keys_in(stage).memory + Rows::kBytes}; };
  const auto queries_of = [&](int group) { return Rows{keys_in(all.stages).memory + group * warpgroup_bytes(kDepth)}; };
  const auto load_block = [&](int stage, int first_key) {
    Barrier::arrive_and_expect_tx(barriers.full + stage, 2 * Rows::kBytes);
    keys_in(stage).load(all.k, barriers.full + stage, place.batch, kv_head_of(params, place), first_key);
    values_in(stage).load(all.v, barriers.full + stage, place.batch, kv_head_of(params, place), first_key);
  };

  if (warp == 0 && cute::elect_one_sync()) {
    if (loads_queries) prefetch_map(all.q);
    prefetch_map(all.k);
    prefetch_map(all.v);
    Barrier::init(&barriers.queries, 1);
#pragma unroll
    for (int stage = 0; stage < kMaxStages; ++stage) {
      Barrier::init(barriers.full + stage, 1);
      Barrier::init(barriers.empty + stage, 4 * warpgroups);
    }
    cutlass::arch::fence_barrier_init();
  }
  __syncthreads();
  QueryRows<T, kDepth, kGeneral> rows(params, place, warp);
  const Rows queries = queries_of(warp / 4);
  begin_kernel();
  const auto [begin, end] = rows.start(place, [&] {
    if constexpr (kGeneral) {
      const auto to = [&](int row, int column) { return queries.octet(warp % 4 * kWarpQueries + row, column); };
      if (!loads_queries) return begin_prompt<T, kDepth>(params, prompt, place, &barriers.ticket, to);
    }
    return keys_of(params, place.batch);
  }());

  if (warp == 0 && cute::elect_one_sync()) {
    if (loads_queries) Barrier::arrive_and_expect_tx(&barriers.queries, warpgroups * Rows::kBytes);
#pragma unroll 1
    for (int group = 0; loads_queries && group < warpgroups; ++group)
      queries_of(group).load(all.q, &barriers.queries, place.batch, place.head, place.query + 64 * group);
#pragma unroll 1
    for (int stage = 0; stage < all.stages && begin + stage * kBlockKeys < end; ++stage)
      load_block(stage, begin + stage * kBlockKeys);
  }
  __syncwarp();
  rows.fetch_key_bias(begin);
  if (loads_queries) Barrier::wait(&barriers.queries, 0);

  Cursor cursor;
#pragma unroll 1
  for (int first_key = begin; first_key < end; first_key += kBlockKeys, cursor.advance(all.stages)) {
    Barrier::wait(barriers.full + cursor.stage, cursor.phase);
    // TMA brings the unused tail of a cache too, and a NaN there would send the rows to attend_exactly.
    if (kGeneral && end - first_key < kBlockKeys && params.lengths != nullptr)
      values_in(cursor.stage).clear_from(end - first_key);
    for_key_groups(end - first_key, [&](auto count, int offset) {
      float scores[count() / 8][4];
      cute::warpgroup_arrive();
#pragma unroll
      for (int d = 0; d < kDepth; d += 16)
        wgmma<T, count()>(scores[0], queries.at(0, d), keys_in(cursor.stage).at(offset, d), d > 0);
      cute::warpgroup_commit_batch();
      cute::warpgroup_wait<0>();
      pin(scores);

      uint32_t weights[count() / 16][4];
      rows.weigh(scores, first_key, offset, weights);
      pin(rows.sums);
      cute::warpgroup_arrive();
#pragma unroll
      for (int j = 0; j < count() / 16; ++j)
        wgmma<T, kDepth>(rows.sums[0], weights[j], values_in(cursor.stage).at(offset + 16 * j, 0));
      cute::warpgroup_commit_batch();
      if (count() == kBlockKeys) rows.fetch_key_bias(first_key + kBlockKeys);
      cute::warpgroup_wait<0>();
      pin(rows.sums);
    });

    const int next_key = first_key + all.stages * kBlockKeys;
    if (next_key >= end) continue;
    if (threadIdx.x % 32 == 0) Barrier::arrive(barriers.empty + cursor.stage);
    if (warp == 0 && cute::elect_one_sync()) {
      Barrier::wait(barriers.empty + cursor.stage, cursor.phase);
      load_block(cursor.stage, next_key);
    }
    __syncwarp();
  }
  __syncthreads();  // the results replace the queries
  rows.store(queries.memory + warp % 4 * kWarpQueries * row_bytes(kDepth), prompt);
}

#define KEEL_DEFINE_HOPPER(family, general, type, depth)                          \
  extern "C" __global__ void __launch_bounds__(32 * kMaxWarps, depth <= 32   ? 3  \
                                                               : depth <= 64 ? 2  \
                                                                             : 1) \
      family##_##type##_##depth(const __grid_constant__ HopperParams params,      \
                                const __grid_constant__ PromptParams prompt) {    \
    flash_hopper<type, depth, general>(params, prompt);                           \
  }
#define KEEL_DEFINE(...) KEEL_DEFINE_HOPPER(flash_hopper, false, __VA_ARGS__)
KEEL_HOPPER_ATTENTION_DEPTHS(KEEL_DEFINE, F16)
KEEL_HOPPER_ATTENTION_DEPTHS(KEEL_DEFINE, BF16)
#define KEEL_DEFINE_GENERAL(...) KEEL_DEFINE_HOPPER(flash_hopper_general, true, __VA_ARGS__)
KEEL_DEEP_ATTENTION_DEPTHS(KEEL_DEFINE_GENERAL, F16)
KEEL_DEEP_ATTENTION_DEPTHS(KEEL_DEFINE_GENERAL, BF16)

}  // namespace keel::cuda::attention
