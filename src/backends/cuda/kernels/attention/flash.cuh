// Attention on mma.sync. A block takes one head and 16 queries a warp, and passes over the keys and values in blocks
// that its warps share.
#pragma once

#include "backends/cuda/kernels/attention/rows.cuh"
#include "backends/cuda/kernels/product/warp_mma.cuh"

namespace keel::cuda::attention {

// Copies a [count, kDepth] matrix to shared memory with `threads` threads; all past [rows, depth] becomes zero.
template <int kDepth, bool kTuring, class T>
KEEL_DEVICE void stage_rows(char* to, int count, const T* from, int64_t stride, int rows, int depth, int thread,
                            int threads) {
  constexpr int kLanes = kDepth == 96 ? 16 : kDepth / 8;
  const int column = thread % kLanes * 8;
  if (column >= kDepth) return;
  const int step = threads / kLanes;
  int row = thread / kLanes;
  if (column >= depth) rows = 0;
  from += row * stride + column;
  to += row * row_bytes(kDepth) + 2 * column;
#pragma unroll 1
  for (; row < count; row += step, from += step * stride, to += step * row_bytes(kDepth)) {
    if constexpr (kTuring) {
      *reinterpret_cast<uint4*>(to) = row < rows ? *reinterpret_cast<const uint4*>(from) : uint4{};
    } else {
      copy_async(from, row < rows, to);
    }
  }
}

// The row that this lane addresses in the first 16 x 16 square of a matrix.
template <int kDepth>
KEEL_DEVICE const char* square_row(const char* matrix) {
  return matrix + threadIdx.x % 16 * row_bytes(kDepth) + threadIdx.x % 32 / 16 * 16;
}

// scores += q . keys. Deep queries are loaded again from `queries` each time.
template <class T, bool kTuring, int kFragments, int kSteps>
KEEL_DEVICE void score(float (&scores)[kFragments][4], uint32_t (&q)[kSteps][4], const char* queries,
                       const char* keys) {
  constexpr int kRowBytes = row_bytes(16 * kSteps);
  const int lane = threadIdx.x % 32;
  keys += (lane / 16 * 8 + lane % 8) * kRowBytes + lane / 8 % 2 * 16;
#pragma unroll
  for (int d = 0; d < kSteps; ++d) {
    if constexpr (is_deep(16 * kSteps)) load_matrices(square_row<16 * kSteps>(queries) + 32 * d, q[d]);
#pragma unroll
    for (int j = 0; j < kFragments / 2; ++j) {
      uint32_t fragment[4];
      load_matrices(keys + 16 * j * kRowBytes + 32 * d, fragment);
      multiply_add_wide<T, kTuring>(scores + 2 * j, q[d], fragment);
    }
  }
}

// sums += weights . values
template <class T, bool kTuring, int kFragments, int kSteps>
KEEL_DEVICE void add_values(float (&sums)[kFragments][4], const uint32_t (&weights)[kSteps][4], const char* values) {
  constexpr int kDepth = 8 * kFragments;
#pragma unroll
  for (int j = 0; j < kSteps; ++j) {
#pragma unroll
    for (int d = 0; d < kFragments / 2; ++d) {
      uint32_t fragment[4];
      load_transposed(square_row<kDepth>(values) + 16 * j * row_bytes(kDepth) + 32 * d, fragment);
      multiply_add_wide<T, kTuring>(sums + 2 * d, weights[j], fragment);
    }
  }
}

// Shared memory holds the queries, then one block of keys and values on Turing or if they are deep, else two.
template <class T, int kDepth, bool kTuring, bool kGeneral>
KEEL_DEVICE void flash_attention(const Params& params, const PromptParams& prompt) {
  constexpr int kMatrixBytes = kBlockKeys * row_bytes(kDepth);
  constexpr bool kOneStage = kTuring || is_deep(kDepth);
  extern __shared__ __align__(128) char shared[];
  const int warp = warp_index();
  const int warps = blockDim.x / 32;
  const Place place = place_of_block<kGeneral>(params);
  const int first_query = place.query + warp * kWarpQueries;
  char* own = shared + warp * kWarpQueries * row_bytes(kDepth);
  const T* q = head_of<T>(params.q, place.batch, place.head) + first_query * params.q.row_stride;
  const T* k = head_of<T>(params.k, place.batch, kv_head_of(params, place));
  const T* v = head_of<T>(params.v, place.batch, kv_head_of(params, place));

  const auto stage_of = [&](int first_key) {
    return shared + warps * kWarpQueries * row_bytes(kDepth) +
           (kOneStage ? 0 : first_key / kBlockKeys % 2) * 2 * kMatrixBytes;
  };
  KeyBlocks blocks{};
  const auto stage_block = [&](int first_key) {
    if (first_key >= blocks.end) return;
    const int rows = blocks.end - first_key;
    const int count = rows > kBlockKeys / 2 ? kBlockKeys : (rows + 15) / 16 * 16;
    stage_rows<kDepth, kTuring>(stage_of(first_key), count, k + first_key * params.k.row_stride, params.k.row_stride,
                                rows, params.depth, threadIdx.x, blockDim.x);
    stage_rows<kDepth, kTuring>(stage_of(first_key) + kMatrixBytes, count, v + first_key * params.v.row_stride,
                                params.v.row_stride, rows, params.value_depth, threadIdx.x, blockDim.x);
  };

  QueryRows<T, kDepth, kGeneral> rows(params, place, warp);
  uint32_t queries[kDepth / 16][4];
  begin_kernel();
  blocks = rows.start(place, [&] {
    if constexpr (kGeneral) {
      const auto to = [&](int row, int column) { return own + row * row_bytes(kDepth) + 2 * column; };
      if (prompt.jobs > 0) return begin_prompt<T, kDepth>(params, prompt, place, stage_of(0), to);
    }
    if (params.keys > 0) {
      stage_rows<kDepth, kTuring>(own, kWarpQueries, q, params.q.row_stride, params.queries - first_query, params.depth,
                                  threadIdx.x % 32, 32);
    }
    return keys_of(params, place.batch);
  }());
  if constexpr (!kOneStage) stage_block(blocks.begin);
#pragma unroll 1
  for (int first_key = blocks.begin; first_key < blocks.end; first_key += kBlockKeys) {
    rows.fetch_key_bias(first_key);
    if constexpr (kOneStage) {
      __syncthreads();
      stage_block(first_key);
      if constexpr (!kTuring) cute::cp_async_wait<0>();
      __syncthreads();
    } else {
      cute::cp_async_wait<0>();
      __syncthreads();
      stage_block(first_key + kBlockKeys);
    }
    if (first_query >= params.queries) continue;
    if (first_key == blocks.begin && !is_deep(kDepth)) {
#pragma unroll
      for (int d = 0; d < kDepth / 16; ++d) load_matrices(square_row<kDepth>(own) + 32 * d, queries[d]);
    }
    for_key_groups(blocks.end - first_key, [&](auto count, int offset) {
      const char* keys = stage_of(first_key) + offset * row_bytes(kDepth);
      float scores[count() / 8][4] = {};
      uint32_t weights[count() / 16][4];
      score<T, kTuring>(scores, queries, own, keys);
      rows.weigh(scores, first_key, offset, weights);
      add_values<T, kTuring>(rows.sums, weights, keys + kMatrixBytes);
    });
  }
  if constexpr (kGeneral && !kTuring) cute::cp_async_wait<0>();  // Without keys, the queries may still be on their way.
  __syncwarp();
  rows.store(own, prompt);
}

}  // namespace keel::cuda::attention

#define KEEL_DEFINE_ATTENTION(family, turing, general, type, depth)                                 \
  extern "C" __global__ void __launch_bounds__(32 * kMaxWarps, depth <= 64 ? 2 : 1)                 \
      family##_##type##_##depth(const Params params, const __grid_constant__ PromptParams prompt) { \
    flash_attention<type, depth, turing, general>(params, prompt);                                  \
  }
