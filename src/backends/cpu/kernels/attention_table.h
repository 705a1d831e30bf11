// The kernels of one instruction set for attention with a KV cache and for linear attention, under the rules of
// table.h.
#pragma once

#include <array>
#include <cstdint>

#include "base/cache_rules.h"
#include "base/dtype.h"

namespace keel::cpu {

// A query's result so far, as floats: its values summed with weights of exp(score - top), and then these two.
enum SoftmaxState : std::uint8_t { kTopScore, kTotalWeight, kSoftmaxStateFloats };

// Two streams of memory, of each of which `step` bytes are fetched for each key.
struct CachePrefetch {
  std::array<uintptr_t, 2> addresses{};
  int64_t step = 0;
};

// Some queries, and the rows of a cache that they all see. Those are read where they lie.
struct CacheTile {
  int64_t queries = 0, keys = 0, depth = 0;
  const float* cache = nullptr;
  int64_t cache_stride = 0;
  float* scores = nullptr;  // with room for the keys rounded up to four
  int64_t score_stride = 0;
  CachePrefetch prefetch;
};

struct Rotation {
  const float* cosines = nullptr;
  const float* sines = nullptr;
  int64_t pairs = 0;
  bool interleaved = false;
};

// A row for each token; the data is null if there are none.
struct TokenRows {
  const float* data = nullptr;
  int64_t stride = 0;

  [[nodiscard]] const float* of(int64_t token) const { return data + (token * stride); }
};

constexpr int64_t kStripVectors = 4;

// Up to kStripVectors vectors of the columns of one head's state, and the terms of ir/linear_attention.h that they
// meet.
struct StateStrip {
  TokenRows queries, keys, values, decay, rate;
  int64_t tokens = 0, depth = 0, columns = 0;
  int64_t readers = 0, query_stride = 0;  // the queries of each token
  bool decays_by_element = false;
  bool has_keys_last = false;
  const float* state = nullptr;
  float* next_state = nullptr;  // may be the same
  int64_t stride = 0;           // of both
  float scale = 1;
  float* y = nullptr;
  int64_t y_token_stride = 0, y_reader_stride = 0;
};

// `width` is the most columns that a strip can have.
constexpr int64_t strip_scratch_floats(int64_t depth, int64_t width) { return ((depth + 2) * width) + (3 * depth); }

struct AttentionTable {
  // scores[query, key] = scale * queries[query, :] . cache[key, :]
  void (*score)(const CacheTile& tile, const float* queries, int64_t query_stride, float scale);
  // Turns one query's scores into weights, and rescales its state to their new top. A softcap of 0 is none, and the
  // bias may be null.
  void (*weigh)(float* scores, int64_t count, float softcap, const float* bias, float* state, int64_t depth);
  // states[query, :] += scores[query, key] * cache[key, :]
  void (*mix)(const CacheTile& tile, float* states, int64_t state_stride);
  // Adds to a query's state its state for other keys.
  void (*merge)(float* state, const float* other, int64_t depth);
  // y may be the state. A query without a sink has one of -infinity, and one without any weight gives zeros.
  void (*finish)(const float* state, float sink, int64_t depth, float* y);
  void (*rotate)(const Rotation& rotation, float* x);
  // From F16 or BF16.
  void (*widen)(DType dtype, const void* from, int64_t count, float* to);
  // Rows of `depth` codes, times a scale for each column.
  void (*decode)(CacheCoding coding, const void* from, int64_t rows, int64_t depth, const float* scales, float* to);
  void (*recur)(const StateStrip& strip, float* scratch);
};

// Each may be called only if the build holds it and the processor has it.
const AttentionTable& baseline_attention();
const AttentionTable& avx2_attention();
const AttentionTable& avx512_attention();

}  // namespace keel::cpu
