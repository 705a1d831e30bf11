// What precedes the attention of a prompt, as a kernel of its own: it prepares the queries, updates the cache, and
// checks the lengths. A warp takes a run of heads of one token. Where a flash kernel cannot read the cache as it is,
// the rows in use are staged.
#include "backends/cuda/kernels/attention/cache_rows.cuh"

namespace keel::cuda::attention {

// `head` counts through the whole batch.
template <class T>
KEEL_DEVICE T* staged_row(const UpdateParams& params, int which, int head, int row) {
  const int64_t heads = int64_t{which} * params.batch * params.step.kv_heads + head;
  return static_cast<T*>(params.staged) + (heads * params.staged_rows + row) * params.step.depth;
}

template <class T>
KEEL_DEVICE void stage_past(const UpdateParams& params, const PastHead& past, int before, int thread, int threads) {
  const CacheStep& step = params.step;
  const int row_pieces = step.depth / 8;
#pragma unroll 1
  for (int piece = thread; piece < before * row_pieces; piece += threads) {
    const int row = piece / row_pieces;
    const int column = piece % row_pieces * 8;
    const int source = row + past.rows_to_beam(row);
#pragma unroll
    for (int which = 0; which < 2; ++which) {
      float numbers[8];
      load_decoded<T>(step.caches[which].coding, past.row(which, source), past.scales(which), column, numbers);
      auto* to = reinterpret_cast<Quad<T>*>(staged_row<T>(params, which, past.sample * step.kv_heads + past.head, row) +
                                            column);
      to[0] = narrow<T>(numbers);
      to[1] = narrow<T>(numbers + 4);
    }
  }
}

// A token's runs are those of its queries, then of its keys, then of its values.
template <class T, int kDepth>
KEEL_DEVICE void prepare_run(const UpdateParams& params, int batch, int token, int run, const CacheFilling& filling) {
  const CacheStep& step = params.step;
  const int kv_runs = (step.kv_heads + kRunHeads - 1) / kRunHeads;
  const int kv_run = run - (params.runs.value - 2 * kv_runs);
  const bool is_query = kv_run < 0;
  const bool is_key = !is_query && kv_run < kv_runs;
  const Vector which = is_query ? Vector::Query : is_key ? Vector::Key : Vector::Value;
  const int head = kRunHeads * (is_query ? run : is_key ? kv_run : kv_run - kv_runs);
  const int count = (is_query ? params.heads : step.kv_heads) - head;
  const int64_t from_stride = is_query ? step.q.head_stride : is_key ? step.k.head_stride : step.v.head_stride;
  const int row = filling.before + token;

  NewVector<T, kDepth> vectors[kRunHeads];
  vectors[0] = loaded_vector<T, kDepth>(step, {which, batch, token, head}, filling.before);
#pragma unroll
  for (int i = 1; i < kRunHeads; ++i) vectors[i] = vectors[0].neighbour(step, min(i, count - 1) * from_stride);
#pragma unroll
  for (int i = 0; i < kRunHeads; ++i) {
    vectors[i].compute(step);
    if (i >= count) continue;
    if (is_query) {
      const int number = (batch * step.limits.tokens + token) * params.heads + head + i;
      vectors[i].store(static_cast<T*>(params.queries) + number * step.depth, step.depth);
      continue;
    }
    const VectorPlace place{which, batch, token, head + i};
    const Cache cache = cache_of(step, which);
    append(step, vectors[i], cache.coding, cache.scales + place.head * step.depth, present_row(step, place, filling));
    if (params.staged != nullptr && row < filling.length)
      vectors[i].store(staged_row<T>(params, is_key ? 0 : 1, batch * step.kv_heads + head + i, row), step.depth);
  }
}

template <class T, int kDepth>
KEEL_DEVICE void update_cache(const UpdateParams& params) {
  const CacheStep& step = params.step;
  const auto [batch, block] = divide(blockIdx.x, params.blocks);
  begin_kernel();
  const CacheFilling filling = filling_of(step, batch);
  if (block == 0 && threadIdx.x == 0) {
    reinterpret_cast<int2*>(params.lengths)[batch] = {filling.before, filling.length};
    if (!filling.is_valid) report(step, step.bad_length);
  }
  if (!filling.is_valid) return;

  if (const auto [token, run] = divide(block * kUpdateWarps + warp_index(), params.runs); token < step.limits.tokens)
    prepare_run<T, kDepth>(params, batch, token, run, filling);

  // The host gives each head the same number of blocks.
  const int sharing = params.blocks.value / step.kv_heads;
  const int thread = block % sharing * blockDim.x + threadIdx.x;
  copy_past(step, batch * step.kv_heads + block / sharing, filling, thread, sharing * blockDim.x);
  if (params.staged != nullptr)
    stage_past<T>(params, {step, batch, block / sharing}, filling.before, thread, sharing * blockDim.x);
}

#define KEEL_DEFINE(type, depth)                                  \
  extern "C" __global__ void __launch_bounds__(32 * kUpdateWarps) \
      update_cache_##type##_##depth(const UpdateParams params) {  \
    update_cache<type, depth>(params);                            \
  }
KEEL_SPLIT_DEPTHS(KEEL_DEFINE, F16)
KEEL_SPLIT_DEPTHS(KEEL_DEFINE, BF16)
KEEL_SPLIT_DEPTHS(KEEL_DEFINE, F32)

}  // namespace keel::cuda::attention
