// Attention on mma.sync with a running softmax, so that the scores never leave registers. A block takes one head and
// 16 queries a warp, and passes over the keys and values in blocks that its warps share.
#pragma once

#include <cmath>

#include "cuda/kernels/attention/params.h"
#include "cuda/kernels/product/warp_mma.cuh"

namespace keel::cuda::attention {

using namespace product;

template <class T>
KEEL_DEVICE const T* head_of(const Operand& operand, int batch, int head) {
  return static_cast<const T*>(operand.data) + batch * operand.batch_stride + head * operand.head_stride;
}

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

// A warp's 16 queries. A lane holds parts of two rows, 8 apart; index 0 or 1 names the row.
template <class T, int kDepth, bool kTuring>
class QueryRows {
 public:
  // `bias` is that of the head, or null.
  KEEL_DEVICE QueryRows(const Params& params, const float* bias, int first_query)
      : params_(params), bias_(bias), first_query_(first_query) {}

  KEEL_DEVICE void load_queries(const char* memory) {
#pragma unroll
    for (int d = 0; d < kSteps; ++d) load_matrices(memory + lane() % 16 * kRowBytes + lane() / 16 * 16 + 32 * d, q_[d]);
  }

  // Starts to load what is added to the scores of every query, two keys a lane: -infinity past the last key.
  KEEL_DEVICE void fetch_key_bias(int first_key) {
    const auto at = [&](int key) {
      if (key >= params_.keys) return -INFINITY;
      return bias_ != nullptr && params_.bias.row_stride == 0 ? bias_[key] : 0.0F;
    };
    key_bias_ = {at(first_key + 2 * lane()), at(first_key + 2 * lane() + 1)};
  }

  // Takes in kKeys keys and values, from `offset` in the block that begins at `first_key`.
  template <int kKeys>
  KEEL_DEVICE void attend(const char* keys, const char* values, int first_key, int offset) {
    float scores[kKeys / 8][4] = {};
    keys += (offset + lane() / 16 * 8 + lane() % 8) * kRowBytes + lane() / 8 % 2 * 16;
#pragma unroll
    for (int d = 0; d < kSteps; ++d) {
#pragma unroll
      for (int j = 0; j < kKeys / 16; ++j) {
        uint32_t fragment[4];
        load_matrices(keys + 16 * j * kRowBytes + 32 * d, fragment);
        multiply_add_wide<T, kTuring>(scores + 2 * j, q_[d], fragment);
      }
    }
    scale_and_bias(scores, first_key, offset);
    exponentiate(scores);
    values += (offset + lane() % 16) * kRowBytes + lane() / 16 * 16;
#pragma unroll
    for (int j = 0; j < kKeys / 16; ++j) {
      const float* low = scores[2 * j];
      const float* high = scores[2 * j + 1];
      const uint32_t weights[4] = {pack<T>(low[0], low[1]), pack<T>(low[2], low[3]), pack<T>(high[0], high[1]),
                                   pack<T>(high[2], high[3])};
#pragma unroll
      for (int d = 0; d < kSteps; ++d) {
        uint32_t fragment[4];
        load_transposed(values + 16 * j * kRowBytes + 32 * d, fragment);
        multiply_add_wide<T, kTuring>(sums_ + 2 * d, weights, fragment);
      }
    }
  }

  // Writes the rows to `y`, through the warp's own `memory` so that the stores coalesce.
  KEEL_DEVICE void store(char* memory, T* y, int64_t stride) const {
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      float total = total_[row] + __shfl_xor_sync(~0U, total_[row], 1);
      total += __shfl_xor_sync(~0U, total, 2);
      const bool is_zero = total == 0 && (params_.zero_masked_rows || params_.keys == 0);
      const float factor = is_zero ? 0 : __fdividef(1, total);
      char* to = memory + (lane() / 4 + 8 * row) * kRowBytes + lane() % 4 * 4;
#pragma unroll
      for (int d = 0; d < 2 * kSteps; ++d) {
        *reinterpret_cast<uint32_t*>(to + 16 * d) = pack<T>(sums_[d][2 * row] * factor, sums_[d][2 * row + 1] * factor);
      }
    }
    __syncwarp();
#pragma unroll
    for (int i = 0; i < kSteps; ++i) {
      const int row = (32 * i + lane()) / (kDepth / 8);
      const int column = (32 * i + lane()) % (kDepth / 8) * 8;
      if (first_query_ + row >= params_.queries || column >= params_.value_depth) continue;
      *reinterpret_cast<uint4*>(y + (first_query_ + row) * stride + column) =
          *reinterpret_cast<const uint4*>(memory + row * kRowBytes + 2 * column);
    }
  }

 private:
  static constexpr int kSteps = kDepth / 16;
  static constexpr int kRowBytes = row_bytes(kDepth);

  KEEL_DEVICE static int lane() { return threadIdx.x % 32; }

  template <int kFragments>
  KEEL_DEVICE void scale_and_bias(float (&scores)[kFragments][4], int first_key, int offset) const {
    const bool plain = bias_ == nullptr && first_key + kBlockKeys <= params_.keys;
    if (plain) {
#pragma unroll
      for (int i = 0; i < 4 * kFragments; ++i) scores[i / 4][i % 4] *= params_.scale;
      return;
    }
#pragma unroll
    for (int j = 0; j < kFragments; ++j) {
      const float2 bias = from_lane(key_bias_, offset / 2 + 4 * j + lane() % 4);
#pragma unroll
      for (int i = 0; i < 4; ++i) scores[j][i] = fmaf(scores[j][i], params_.scale, i % 2 == 0 ? bias.x : bias.y);
    }
    if (bias_ == nullptr || params_.bias.row_stride == 0) return;
    const int key = first_key + offset + lane() % 4 * 2;
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const int query = min(first_query_ + lane() / 4 + 8 * row, params_.queries - 1);
      const float* bias = bias_ + query * params_.bias.row_stride + key;
#pragma unroll
      for (int i = 0; i < 2 * kFragments; ++i) {
        const int step = i / 2 * 8 + i % 2;
        if (step < params_.keys - key) scores[i / 2][2 * row + i % 2] += bias[step];
      }
    }
  }

  // Replaces the scores by exp(score - greatest so far), and rescales what has been summed to that maximum.
  template <int kFragments>
  KEEL_DEVICE void exponentiate(float (&scores)[kFragments][4]) {
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      float greatest = greatest_[row];
#pragma unroll
      for (auto& fragment : scores) greatest = fmaxf(greatest, fmaxf(fragment[2 * row], fragment[2 * row + 1]));
      greatest = fmaxf(greatest, __shfl_xor_sync(~0U, greatest, 1));
      greatest = fmaxf(greatest, __shfl_xor_sync(~0U, greatest, 2));
      // Subtracting first keeps a bias of -FLT_MAX finite.
      const float origin = greatest == -INFINITY ? 0 : greatest;
      const auto weight = [origin](float score) { return fast_exp2((score - origin) * 1.44269504F); };
      const float shrink = weight(greatest_[row]);
      greatest_[row] = greatest;
      total_[row] *= shrink;
#pragma unroll
      for (int i = 2 * row; i < 2 * row + 2; ++i) {
#pragma unroll
        for (auto& fragment : sums_) fragment[i] *= shrink;
#pragma unroll
        for (auto& fragment : scores) total_[row] += fragment[i] = weight(fragment[i]);
      }
    }
  }

  const Params& params_;
  const float* bias_;
  int first_query_;
  uint32_t q_[kSteps][4];
  float2 key_bias_ = {};
  float sums_[2 * kSteps][4] = {};
  float greatest_[2] = {-INFINITY, -INFINITY};
  float total_[2] = {};
};

// Shared memory holds the queries, then one block of keys and values on Turing and two elsewhere.
template <class T, int kDepth, bool kTuring>
KEEL_DEVICE void flash_attention(const Params& params) {
  constexpr int kMatrixBytes = kBlockKeys * row_bytes(kDepth);
  extern __shared__ __align__(128) char shared[];
  const int warp = __shfl_sync(~0U, threadIdx.x / 32, 0);
  const int warps = blockDim.x / 32;
  const Division tile = divide(blockIdx.x, params.query_tiles);
  const auto [batch, head] = divide(tile.quotient, params.heads);
  const int first_query = (tile.remainder * warps + warp) * kWarpQueries;
  char* own = shared + warp * kWarpQueries * row_bytes(kDepth);
  const T* q = head_of<T>(params.q, batch, head) + first_query * params.q.row_stride;
  const T* k = head_of<T>(params.k, batch, head);
  const T* v = head_of<T>(params.v, batch, head);
  const float* bias = params.bias.data == nullptr ? nullptr : head_of<float>(params.bias, batch, head);

  const auto stage_of = [&](int first_key) {
    return shared + warps * kWarpQueries * row_bytes(kDepth) +
           (kTuring ? 0 : first_key / kBlockKeys % 2) * 2 * kMatrixBytes;
  };
  const auto stage_block = [&](int first_key) {
    const int rows = params.keys - first_key;
    if (rows <= 0) return;
    const int count = rows > kBlockKeys / 2 ? kBlockKeys : (rows + 15) / 16 * 16;
    stage_rows<kDepth, kTuring>(stage_of(first_key), count, k + first_key * params.k.row_stride, params.k.row_stride,
                                rows, params.depth, threadIdx.x, blockDim.x);
    stage_rows<kDepth, kTuring>(stage_of(first_key) + kMatrixBytes, count, v + first_key * params.v.row_stride,
                                params.v.row_stride, rows, params.value_depth, threadIdx.x, blockDim.x);
  };

  QueryRows<T, kDepth, kTuring> rows(params, bias, first_query);
  begin_kernel();
  if (params.keys > 0) {
    stage_rows<kDepth, kTuring>(own, kWarpQueries, q, params.q.row_stride, params.queries - first_query, params.depth,
                                threadIdx.x % 32, 32);
  }
  if constexpr (!kTuring) stage_block(0);
#pragma unroll 1
  for (int first_key = 0; first_key < params.keys; first_key += kBlockKeys) {
    rows.fetch_key_bias(first_key);
    if constexpr (kTuring) {
      __syncthreads();
      stage_block(first_key);
      __syncthreads();
    } else {
      cute::cp_async_wait<0>();
      __syncthreads();
      stage_block(first_key + kBlockKeys);
    }
    if (first_query >= params.queries) continue;
    if (first_key == 0) rows.load_queries(own);
    const char* keys = stage_of(first_key);
    const int left = params.keys - first_key;
    if (left > kBlockKeys / 2) {
      rows.template attend<kBlockKeys>(keys, keys + kMatrixBytes, first_key, 0);
    } else {
#pragma unroll 1
      for (int offset = 0; offset < left; offset += 16)
        rows.template attend<16>(keys, keys + kMatrixBytes, first_key, offset);
    }
  }
  const int64_t stride = int64_t{params.heads.value} * params.value_depth;
  __syncwarp();
  rows.store(own, static_cast<T*>(params.y) + int64_t{batch} * params.queries * stride + head * params.value_depth,
             stride);
}

}  // namespace keel::cuda::attention

#define KEEL_DEFINE_ATTENTION(family, turing, type, depth)                          \
  extern "C" __global__ void __launch_bounds__(32 * kMaxWarps, depth <= 64 ? 2 : 1) \
      family##_##type##_##depth(const Params params) {                              \
    flash_attention<type, depth, turing>(params);                                   \
  }
