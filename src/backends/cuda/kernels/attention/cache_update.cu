// What precedes the attention of a prompt: it prepares the queries, updates the cache, and checks the lengths. A warp
// takes a run of heads of one token.
#include "backends/cuda/kernels/attention/cache_step.cuh"

namespace keel::cuda::attention {

// A token's runs are those of its queries, then of its keys, then of its values.
template <class T, int kDepth>
KEEL_DEVICE void prepare_run(const UpdateParams& params, int batch, int token, int run, int before) {
  const CacheStep& step = params.step;
  const int kv_runs = (step.kv_heads + kRunHeads - 1) / kRunHeads;
  const int kv_run = run - (params.runs.value - 2 * kv_runs);
  const bool is_query = kv_run < 0;
  const bool is_key = !is_query && kv_run < kv_runs;
  const Vector which = is_query ? Vector::Query : is_key ? Vector::Key : Vector::Value;
  const int head = kRunHeads * (is_query ? run : is_key ? kv_run : kv_run - kv_runs);
  const int count = (is_query ? params.heads : step.kv_heads) - head;
  const int64_t from_stride = is_query ? step.q.head_stride : is_key ? step.k.head_stride : step.v.head_stride;
  const int to_stride = is_query ? step.depth : step.rows * step.depth;
  T* to = is_query
              ? static_cast<T*>(params.queries) + ((batch * step.tokens + token) * params.heads + head) * step.depth
              : present_row<T>(step, which, batch * step.kv_heads + head, before + token);

  NewVector<T, kDepth> vectors[kRunHeads];
  vectors[0] = loaded_vector<T, kDepth>(step, {which, batch, token, head}, before);
#pragma unroll
  for (int i = 1; i < kRunHeads; ++i) vectors[i] = vectors[0].neighbour(step, min(i, count - 1) * from_stride);
#pragma unroll
  for (int i = 0; i < kRunHeads; ++i) {
    vectors[i].compute(step);
    if (i < count) vectors[i].store(to + i * to_stride, step.depth);
  }
}

template <class T, int kDepth>
KEEL_DEVICE void update_cache(const UpdateParams& params) {
  const CacheStep& step = params.step;
  const auto [batch, block] = divide(blockIdx.x, params.blocks);
  begin_kernel();
  const Filling filling = filling_of(step, step.last[batch]);
  if (block == 0 && threadIdx.x == 0) {
    reinterpret_cast<int2*>(params.lengths)[batch] = {filling.before, filling.length};
    if (!filling.is_valid) report(step, step.bad_length);
  }
  if (!filling.is_valid) return;

  if (const auto [token, run] = divide(block * kUpdateWarps + warp_index(), params.runs); token < step.tokens)
    prepare_run<T, kDepth>(params, batch, token, run, filling.before);

  // The host gives each head the same number of blocks.
  const int sharing = params.blocks.value / step.kv_heads;
  copy_past<T>(step, batch * step.kv_heads + block / sharing, filling.before,
               block % sharing * blockDim.x + threadIdx.x, sharing * blockDim.x);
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
