// Float32 attention on the tf32 tensor cores of sm_80 and later: rounded to tf32, or at float32 precision from three
// products. A block takes one head and 16 queries a warp, and keeps two steps of keys and values in shared memory.
#include "backends/cuda/kernels/attention/flash.cuh"

namespace keel::cuda::attention {

// An operand of 16 rows or columns and 8 of k.
template <bool kTriple>
struct Fragment {
  uint32_t words[4];

  KEEL_DEVICE explicit Fragment(const uint32_t (&whole)[4]) : words{whole[0], whole[1], whole[2], whole[3]} {
    round_to_tf32(words);
  }
  KEEL_DEVICE void add_product(float (*sums)[4], const Fragment& b) const {
    multiply_add_wide<F32, false>(sums, words, b.words);
  }
};

template <>
struct Fragment<true> : SplitFragment {
  KEEL_DEVICE explicit Fragment(const uint32_t (&whole)[4]) { assign(whole); }
  KEEL_DEVICE void add_product(float (*sums)[4], const Fragment& b) const { multiply_add_triple(sums, *this, b); }
};

// A row of kDepth floats lies in shared memory like one of twice as many 16-bit elements.
template <int kDepth>
KEEL_DEVICE void stage_floats(char* to, int count, const float* from, int64_t stride, int rows, int depth, int thread,
                              int threads) {
  stage_rows<2 * kDepth, false>(to, count, reinterpret_cast<const F16*>(from), 2 * stride, rows, 2 * depth, thread,
                                threads);
}

template <int kDepth, bool kTriple>
KEEL_DEVICE void score_floats(float (&scores)[kFloatKeys / 8][4], const char* queries, const char* keys) {
  constexpr int kRowBytes = row_bytes(2 * kDepth);
  const int lane = threadIdx.x % 32;
  keys += (lane / 16 * 8 + lane % 8) * kRowBytes + lane / 8 % 2 * 16;
#pragma unroll 4
  for (int d = 0; d < kDepth / 8; ++d) {
    uint32_t whole[4];
    load_matrices(square_row<2 * kDepth>(queries) + 32 * d, whole);
    const Fragment<kTriple> q(whole);
#pragma unroll
    for (int j = 0; j < kFloatKeys / 16; ++j) {
      load_matrices(keys + 16 * j * kRowBytes + 32 * d, whole);
      q.add_product(scores + 2 * j, Fragment<kTriple>(whole));
    }
  }
}

// A lane holds the weights of keys 2i and 2i + 1, which stand in for the i and i + 4 that the tensor cores expect.
template <int kDepth, bool kTriple>
KEEL_DEVICE void add_float_values(float (&sums)[kDepth / 8][4], const float (&weights)[kFloatKeys / 8][4],
                                  const char* values) {
  constexpr int kRow = row_bytes(2 * kDepth) / sizeof(float);
  const int lane = threadIdx.x % 32;
  const uint32_t* own = reinterpret_cast<const uint32_t*>(values) + lane % 4 * 2 * kRow + lane / 4;
#pragma unroll
  for (int j = 0; j < kFloatKeys / 8; ++j) {
    const float* w = weights[j];
    const Fragment<kTriple> p(
        {__float_as_uint(w[0]), __float_as_uint(w[2]), __float_as_uint(w[1]), __float_as_uint(w[3])});
#pragma unroll
    for (int d = 0; d < kDepth / 16; ++d) {
      const uint32_t* v = own + 8 * j * kRow + 16 * d;
      p.add_product(sums + 2 * d, Fragment<kTriple>({v[0], v[kRow], v[8], v[kRow + 8]}));
    }
  }
}

template <int kDepth, bool kTriple, bool kGeneral>
KEEL_DEVICE void float_attention(const Params& params, const PromptParams& prompt) {
  constexpr int kRowBytes = row_bytes(2 * kDepth);
  constexpr int kMatrixBytes = kFloatKeys * kRowBytes;
  extern __shared__ __align__(128) char shared[];
  const int warp = warp_index();
  const Place place = place_of_block<kGeneral>(params);
  const int first_query = place.query + warp * kWarpQueries;
  char* own = shared + 4 * kMatrixBytes + warp * kWarpQueries * kRowBytes;
  const auto stage_of = [&](int key) { return shared + key / kFloatKeys % 2 * 2 * kMatrixBytes; };
  const auto rows_from = [&](const Operand& operand, int head, int row) {
    return head_of<float>(operand, place.batch, head) + row * operand.row_stride;
  };
  const int kv_head = kv_head_of(params, place);
  KeyBlocks blocks{};
  const auto stage_step = [&](int key) {
    if (key >= blocks.end) return;
    stage_floats<kDepth>(stage_of(key), kFloatKeys, rows_from(params.k, kv_head, key), params.k.row_stride,
                         blocks.end - key, params.depth, threadIdx.x, blockDim.x);
    stage_floats<kDepth>(stage_of(key) + kMatrixBytes, kFloatKeys, rows_from(params.v, kv_head, key),
                         params.v.row_stride, blocks.end - key, params.value_depth, threadIdx.x, blockDim.x);
  };

  QueryRows<F32, kDepth, kGeneral> rows(params, place, warp);
  begin_kernel();
  blocks = rows.start(place, [&] {
    if constexpr (kGeneral) {
      const auto to = [&](int row, int column) { return own + row * kRowBytes + 4 * column; };
      if (prompt.jobs > 0) return begin_prompt<F32, kDepth>(params, prompt, place, shared, to);
    }
    if (params.keys > 0) {
      stage_floats<kDepth>(own, kWarpQueries, rows_from(params.q, place.head, first_query), params.q.row_stride,
                           params.queries - first_query, params.depth, threadIdx.x % 32, 32);
    }
    return keys_of(params, place.batch);
  }());
  stage_step(blocks.begin);
#pragma unroll 1
  for (int key = blocks.begin; key < blocks.end; key += kFloatKeys) {
    const int offset = key % kBlockKeys;
    if (offset == 0) rows.fetch_key_bias(key);
    cute::cp_async_wait<0>();
    __syncthreads();
    stage_step(key + kFloatKeys);
    if (first_query >= params.queries) continue;
    float scores[kFloatKeys / 8][4] = {};
    score_floats<kDepth, kTriple>(scores, own, stage_of(key));
    rows.weigh(scores, key - offset, offset);
    add_float_values<kDepth, kTriple>(rows.sums, scores, stage_of(key) + kMatrixBytes);
  }
  if constexpr (kGeneral) cute::cp_async_wait<0>();  // Without keys, the queries may still be on their way.
  __syncwarp();
  rows.store(own, prompt);
}

#define KEEL_DEFINE(family, triple, general, depth)                                            \
  extern "C" __global__ void __launch_bounds__(32 * kMaxWarps, depth <= 64 ? 2 : 1)            \
      family##_F32_##depth(const Params params, const __grid_constant__ PromptParams prompt) { \
    float_attention<depth, triple, general>(params, prompt);                                   \
  }
#define KEEL_DEFINE_BOTH(type, depth) \
  KEEL_DEFINE(flash, false, false, depth) KEEL_DEFINE(flash_triple, true, false, depth)
KEEL_FLOAT_ATTENTION_DEPTHS(KEEL_DEFINE_BOTH, F32)
#define KEEL_DEFINE_GENERAL(type, depth) \
  KEEL_DEFINE(flash_general, false, true, depth) KEEL_DEFINE(flash_triple_general, true, true, depth)
KEEL_GENERAL_ATTENTION_DEPTHS(KEEL_DEFINE_GENERAL, F32)

}  // namespace keel::cuda::attention
