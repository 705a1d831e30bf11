// The running softmax of flash attention, on tensor-core fragments, so that the scores never leave registers.
#pragma once

#include <cmath>

#include "backends/cuda/kernels/attention/exact_row.cuh"
#include "backends/cuda/kernels/attention/prompt_step.cuh"

namespace keel::cuda::attention {

// A block's head, and the first of its queries.
struct Place {
  int batch, head, query;
};

template <bool kGeneral>
KEEL_DEVICE Place place_of_block(const Params& params) {
  const auto [all_heads, tile] = divide(blockIdx.x, params.query_tiles);
  const auto [batch, head] = divide(all_heads, params.heads);
  // Under a causal mask the last queries have the most keys, so they start first.
  const int ordered = kGeneral && params.hides ? params.query_tiles.value - 1 - tile : tile;
  return {batch, head, static_cast<int>(ordered * (blockDim.x / 32) * kWarpQueries)};
}

KEEL_DEVICE int kv_head_of(const Params& params, const Place& place) {
  return divide(place.head, params.group).quotient;
}

// For a kernel with jobs, once begin_kernel() has returned: the whole block does its share of them, and puts each
// warp's queries at `to(row, column)`. `ticket` is any other shared memory.
template <class T, int kDepth, class To>
KEEL_DEVICE SampleKeys begin_prompt(const Params& params, const PromptParams& prompt, const Place& place, void* ticket,
                                    const To& to) {
  const CacheFilling filling = filling_of(prompt.step, place.batch);
  const CacheWriters<T, kDepth> writers(prompt, ticket);
  writers.write();
  prepare_queries<T, kDepth>(prompt.step, place.batch, place.head, place.query + warp_index() * kWarpQueries,
                             filling.before, to);
#if __CUDA_ARCH__ >= 900
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");  // wgmma may read them
#endif
  writers.wait();
  return {params.keys, filling.before, filling.length};
}

// The keys that a block passes over. `begin` is a multiple of kBlockKeys.
struct KeyBlocks {
  int begin, end;
};

// Calls `attend(keys, offset)` over a block of which `left` keys exist. `keys` is a constant, smaller near the end.
template <class Attend>
KEEL_DEVICE void for_key_groups(int left, const Attend& attend) {
  if (left > kBlockKeys / 2) return attend(std::integral_constant<int, kBlockKeys>{}, 0);
#pragma unroll 1
  for (int offset = 0; offset < left; offset += 16) attend(std::integral_constant<int, 16>{}, offset);
}

// What holds for both.
KEEL_DEVICE KeyRange joined(const KeyRange& a, const KeyRange& b) {
  return {min(a.first, b.first), min(a.plain, b.plain), max(a.end, b.end)};
}

// What holds for the ranges of all lanes.
KEEL_DEVICE KeyRange over_warp(KeyRange range) {
#pragma unroll
  for (int distance = 16; distance > 0; distance /= 2) {
    const auto other = [distance](int key) { return __shfl_xor_sync(~0U, key, distance); };
    range = joined(range, {other(range.first), other(range.plain), other(range.end)});
  }
  return range;
}

// A warp's 16 queries. A lane holds parts of two rows, 8 apart; index 0 or 1 names the row.
template <class T, int kDepth, bool kGeneral>
class QueryRows {
 public:
  // The weighted values, which the caller adds to.
  float sums[kDepth / 8][4] = {};

  KEEL_DEVICE QueryRows(const Params& params, const Place& place, int warp)
      : params_(params),
        bias_(params.bias.data == nullptr ? nullptr : head_of<float>(params.bias, place.batch, place.head)),
        first_query_(place.query + warp * kWarpQueries),
        y_(static_cast<T*>(params.y) +
           (int64_t{place.batch} * params.queries * params.heads.value + place.head) * params.value_depth) {}

  // Call it once, after begin_kernel(). Only the general kernels use `sample`.
  KEEL_DEVICE KeyBlocks start(const Place& place, const SampleKeys& sample) {
    if (kGeneral && params_.sinks != nullptr) {
      greatest_[0] = greatest_[1] = params_.sinks[place.head];
      total_[0] = total_[1] = lane() % 4 == 0 ? 1 : 0;
    }
    if (bias_ == nullptr) plain_keys_ = params_.keys;
    const int last = min(place.query + static_cast<int>(blockDim.x / 32) * kWarpQueries, params_.queries);
    if (kGeneral && params_.hides) {
      const auto seen_by = [&](int query) { return sample.seen_by(query, params_.window); };
      plain_first_ = uniform(seen_by(first_query_ + kWarpQueries - 1).first);
      plain_keys_ = min(plain_keys_, uniform(seen_by(first_query_).end));
      return {uniform(seen_by(place.query).first / kBlockKeys * kBlockKeys), uniform(seen_by(last - 1).end)};
    }
    if (params_.ranges == nullptr) return {0, params_.keys};
    const KeyRange* ranges = params_.ranges + (params_.bias.batch_stride == 0 ? 0 : place.batch * params_.queries);
    KeyRange range{params_.keys, params_.keys, 0};
#pragma unroll
    for (int i = 0; i < kMaxWarps * kWarpQueries; i += 32)
      range = joined(range, ranges[min(place.query + i + lane(), last - 1)]);
    range = over_warp(range);
    plain_keys_ = uniform(range.plain);
    return {uniform(range.first / kBlockKeys * kBlockKeys), uniform(range.end)};
  }

  // Starts to load what is added to the scores of every query, two keys a lane: -infinity past the last key.
  KEEL_DEVICE void fetch_key_bias(int first_key) {
    const auto at = [&](int key) {
      if (key >= params_.keys) return -INFINITY;
      return bias_ != nullptr && params_.bias.row_stride == 0 ? bias_[key] : 0.0F;
    };
    key_bias_ = {at(first_key + 2 * lane()), at(first_key + 2 * lane() + 1)};
  }

  // Turns the scores of the keys from `offset` in a block into weights.
  template <int kFragments>
  KEEL_DEVICE void weigh(float (&scores)[kFragments][4], int first_key, int offset) {
    if (kGeneral && params_.cap_scale != 0) {
#pragma unroll
      for (int i = 0; i < 4 * kFragments; ++i) scores[i / 4][i % 4] = tanhf(scores[i / 4][i % 4] * params_.cap_scale);
    }
    if ((kGeneral && first_key < plain_first_) || first_key + kBlockKeys > plain_keys_) {
      scale_and_bias(scores, first_key, offset);
      if (kGeneral && params_.hides) hide(scores, first_key + offset);
    } else if (params_.scale != 1) {
#pragma unroll
      for (int i = 0; i < 4 * kFragments; ++i) scores[i / 4][i % 4] *= params_.scale;
    }
    exponentiate(scores);
  }

  // The same, as 16-bit operands for the values.
  template <int kSteps>
  KEEL_DEVICE void weigh(float (&scores)[2 * kSteps][4], int first_key, int offset, uint32_t (&weights)[kSteps][4]) {
    weigh(scores, first_key, offset);
#pragma unroll
    for (int i = 0; i < 4 * kSteps; ++i) {
      weights[i / 4][i % 4] = pack<T>(scores[i / 2][i % 2 * 2], scores[i / 2][i % 2 * 2 + 1]);
    }
  }

  // Writes the rows out, through the warp's own `memory` so that the stores coalesce.
  KEEL_DEVICE void store(char* memory, const PromptParams& prompt) const {
    const int64_t stride = int64_t{params_.heads.value} * params_.value_depth;
    unsigned doubtful[2];  // four lanes for each query
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      float total = total_[row] + __shfl_xor_sync(~0U, total_[row], 1);
      total += __shfl_xor_sync(~0U, total, 2);
      const bool is_zero = total == 0 && (params_.zeroed != ZeroedQueries::None || params_.keys == 0);
      float all = total;
#pragma unroll
      for (const auto& fragment : sums) all += fragment[2 * row] + fragment[2 * row + 1];
      // A score may be huge enough to outweigh the bias that hides it.
      doubtful[row] = __ballot_sync(~0U, !isfinite(all) || greatest_[row] > -kHidingBias / 16);
      const float factor = is_zero ? 0 : __fdividef(1, total);
      char* to = memory + (lane() / 4 + 8 * row) * kRowBytes + lane() % 4 * 2 * sizeof(T);
#pragma unroll
      for (int d = 0; d < kDepth / 8; ++d) {
        const float2 pair{sums[d][2 * row] * factor, sums[d][2 * row + 1] * factor};
        if constexpr (sizeof(T) == 4) {
          *reinterpret_cast<float2*>(to + 32 * d) = pair;
        } else {
          *reinterpret_cast<uint32_t*>(to + 16 * d) = pack<T>(pair.x, pair.y);
        }
      }
    }
    __syncwarp();
    constexpr int kPiece = 16 / sizeof(T);
#pragma unroll
    for (int i = 0; i < kDepth / kPiece / 2; ++i) {
      const int row = (32 * i + lane()) / (kDepth / kPiece);
      const int column = (32 * i + lane()) % (kDepth / kPiece) * kPiece;
      if (first_query_ + row >= params_.queries || column >= params_.value_depth) continue;
      *reinterpret_cast<uint4*>(y_ + (first_query_ + row) * stride + column) =
          *reinterpret_cast<const uint4*>(memory + row * kRowBytes + sizeof(T) * column);
    }
    if ((doubtful[0] | doubtful[1]) != 0)
      store_exactly(doubtful[0] | uint64_t{doubtful[1]} << 32, stride, memory, prompt);
  }

 private:
  static constexpr int kRowBytes = row_bytes(kDepth * sizeof(T) / 2);

  KEEL_DEVICE static int lane() { return threadIdx.x % 32; }
  // The shuffle shows the compiler that all lanes agree.
  KEEL_DEVICE static int uniform(int64_t key) { return __shfl_sync(~0U, static_cast<int>(key), 0); }

  KEEL_DEVICE void store_exactly(uint64_t doubtful, int64_t stride, char* memory, const PromptParams& prompt) const {
    const Place place = place_of_block<kGeneral>(params_);
    const auto shared = [&](const Operand& operand) {
      return head_of<T>(operand, place.batch, kv_head_of(params_, place));
    };
    __syncwarp();  // These stores follow those of other lanes.
    const auto prepared = [&](int row, int column) { return memory + row * kRowBytes + column * sizeof(T); };
    const bool prepares = kGeneral && prompt.jobs > 0;
    if constexpr (kGeneral) {
      // The prepared queries were only in shared memory, and the results have replaced them.
      if (prepares) {
        prepare_queries<T, kDepth, 1>(prompt.step, place.batch, place.head, first_query_,
                                      prompt.lengths[2 * place.batch], prepared);
        __syncwarp();
      }
    }
#pragma unroll 1
    for (int query = first_query_; doubtful != 0 && query < params_.queries; ++query, doubtful >>= 4) {
      if (doubtful % 16 == 0) continue;
      const T* q = prepares ? reinterpret_cast<const T*>(prepared(query - first_query_, 0))
                            : head_of<T>(params_.q, place.batch, place.head) + query * params_.q.row_stride;
      attend_exactly<T, kDepth, kGeneral>(
          params_, q, shared(params_.k), shared(params_.v),
          bias_ == nullptr ? nullptr : bias_ + query * params_.bias.row_stride,
          kGeneral ? keys_of(params_, place.batch).seen_by(query, params_.window) : KeySpan{0, params_.keys},
          !kGeneral || params_.sinks == nullptr ? -INFINITY : params_.sinks[place.head], y_ + query * stride);
    }
  }

  template <int kFragments>
  KEEL_DEVICE void scale_and_bias(float (&scores)[kFragments][4], int first_key, int offset) const {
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

  // Only the blocks at the edges of a window come here, so the spans are worked out again and hold no registers.
  template <int kFragments>
  KEEL_DEVICE void hide(float (&scores)[kFragments][4], int first_key) const {
    const SampleKeys sample = keys_of(params_, place_of_block<kGeneral>(params_).batch);
    const int key = first_key + lane() % 4 * 2;
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const KeySpan seen = sample.seen_by(first_query_ + lane() / 4 + 8 * row, params_.window);
      const int first = static_cast<int>(seen.first) - key;
      const int end = static_cast<int>(seen.end) - key;
#pragma unroll
      for (int i = 0; i < 2 * kFragments; ++i) {
        const int step = i / 2 * 8 + i % 2;
        if (step < first || step >= end) scores[i / 2][2 * row + i % 2] = -INFINITY;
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
      const auto weight = [origin, unit = params_.exponent](float score) { return fast_exp2((score - origin) * unit); };
      const float shrink = weight(greatest_[row]);
      greatest_[row] = greatest;
      total_[row] *= shrink;
#pragma unroll
      for (int i = 2 * row; i < 2 * row + 2; ++i) {
#pragma unroll
        for (auto& fragment : sums) fragment[i] *= shrink;
#pragma unroll
        for (auto& fragment : scores) total_[row] += fragment[i] = weight(fragment[i]);
      }
    }
  }

  const Params& params_;
  const float* bias_;
  int first_query_;
  T* y_;
  // Between these, no key has a bias or is hidden from any of the rows.
  int plain_first_ = 0;
  int plain_keys_ = 0;
  float2 key_bias_ = {};

  float greatest_[2] = {-INFINITY, -INFINITY};
  float total_[2] = {};
};

}  // namespace keel::cuda::attention
