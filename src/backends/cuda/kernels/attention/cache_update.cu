// What precedes the attention of a prompt: it prepares the queries, updates the cache, and checks the lengths. A warp
// takes one head of one token at a time.
#include "backends/cuda/kernels/attention/cache_step.cuh"

namespace keel::cuda::attention {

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

#pragma unroll 1
  for (int item = block * kUpdateWarps + warp_index(); item < step.tokens * params.vectors.value;
       item += params.blocks.value * kUpdateWarps) {
    const auto [token, vector] = divide(item, params.vectors);
    const int shared = vector - params.heads;
    const Vector which = shared < 0 ? Vector::Query : shared < step.kv_heads ? Vector::Key : Vector::Value;
    const int head = shared < 0 ? vector : shared < step.kv_heads ? shared : shared - step.kv_heads;
    T* to = shared < 0
                ? static_cast<T*>(params.queries) + ((batch * step.tokens + token) * params.heads + head) * step.depth
                : present_row<T>(step, which, batch * step.kv_heads + head, filling.before + token);
    new_vector<T, kDepth>(step, {which, batch, token, head}, filling.before).store(to, step.depth);
  }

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
