// The recurrence of linear attention, for a strip of a state's columns. The strip stays in the first-level cache, and
// each token takes one pass over it, which also multiplies it by the next token's key.
#pragma once

#include <algorithm>

#include "backends/cpu/kernels/attention_table.h"
#include "backends/cpu/kernels/simd/finish.h"
#include "backends/cpu/kernels/simd/pack.h"

HWY_BEFORE_NAMESPACE();
namespace keel::cpu::HWY_NAMESPACE {

using StripRow = std::array<Vector, kStripVectors>;
constexpr int64_t kStripColumns = kStripVectors * kLanes;

template <class Body>
HWY_INLINE void along_strip(const Body& body) {
  for_each_sum<1, kStripVectors>([&](int64_t /*row*/, int64_t vector) { body(vector); });
}

inline void copy_rows(const float* from, int64_t from_stride, float* to, int64_t to_stride, int64_t rows,
                      int64_t columns) {
  for (int64_t row = 0; row < rows; ++row, from += from_stride, to += to_stride)
    for_each_vector(columns, [&](int64_t i, auto access) { access.write(access.read(from + i), to + i); });
}

// to = vector . state
inline HWY_NOINLINE void read_strip(const float* state, int64_t stride, const float* vector, int64_t depth, float* to) {
  StripRow sums;
  along_strip([&](int64_t v) { sums[v] = splat(0); });
  for (int64_t i = 0; i < depth; ++i, state += stride)
    along_strip([&](int64_t v) { sums[v] = hn::MulAdd(load(state + (v * kLanes)), splat(vector[i]), sums[v]); });
  along_strip([&](int64_t v) { store(sums[v], to + (v * kLanes)); });
}

// Gives a token's factor for each row of the state, and its key times those.
inline HWY_NOINLINE void decay_key(const StateStrip& strip, int64_t token, float* factors, float* decayed) {
  const float* key = strip.keys.of(token);
  const float* decay = strip.decay.data != nullptr ? strip.decay.of(token) : nullptr;
  const Vector common = exp(splat(decay != nullptr ? *decay : 0));
  for_each_vector(strip.depth, [&](int64_t i, auto access) {
    const Vector factor = strip.decays_by_element ? exp(access.read(decay + i)) : common;
    access.write(factor, factors + i);
    access.write(factor * access.read(key + i), decayed + i);
  });
}

struct StripPass {
  const float* from;
  int64_t from_stride;
  float* to;
  int64_t to_stride;
  const float *factors, *key, *query, *next_key;  // each with an element for a row of the state
};

// `recalled` gives the update, and is left with the next key times the new state.
inline HWY_NOINLINE void update_strip(const StripPass& shared, int64_t depth, float* recalled, float* output) {
  const StripPass pass = shared;
  StripRow update;
  Sums<2, kStripVectors> sums;
  along_strip([&](int64_t v) {
    update[v] = load(recalled + (v * kLanes));
    sums[0][v] = sums[1][v] = splat(0);
  });
  for (int64_t i = 0; i < depth; ++i) {
    const Vector factor = splat(pass.factors[i]);
    const Vector key = splat(pass.key[i]);
    const Vector query = splat(pass.query[i]);
    const Vector next_key = splat(pass.next_key[i]);
    along_strip([&](int64_t v) {
      const Vector next = hn::MulAdd(key, update[v], load(pass.from + (i * pass.from_stride) + (v * kLanes)) * factor);
      store(next, pass.to + (i * pass.to_stride) + (v * kLanes));
      sums[0][v] = hn::MulAdd(next, query, sums[0][v]);
      sums[1][v] = hn::MulAdd(next, next_key, sums[1][v]);
    });
  }
  along_strip([&](int64_t v) {
    store(sums[0][v], output + (v * kLanes));
    store(sums[1][v], recalled + (v * kLanes));
  });
}

inline void recur_on_strip(const StateStrip& strip, float* scratch) {
  const int64_t depth = strip.depth;
  float* const recalled = scratch;
  float* const output = recalled + kStripColumns;
  float* const state = output + kStripColumns;
  float* const decayed_key = state + (depth * kStripColumns);
  const auto factors = [&](int64_t token) { return decayed_key + ((1 + (token % 2)) * depth); };
  if (strip.columns < kStripColumns) std::fill(scratch, decayed_key, 0.0F);
  // The first pass may read the state where it lies, and the last write it there.
  const bool is_direct = !strip.has_keys_last && strip.columns == kStripColumns && strip.tokens > 0;
  const float* from = is_direct ? strip.state : state;
  int64_t stride = is_direct ? strip.stride : kStripColumns;
  if (strip.has_keys_last) {
    transpose(strip.state, strip.stride, state, kStripColumns, strip.columns, depth);
  } else if (!is_direct) {
    copy_rows(strip.state, strip.stride, state, kStripColumns, depth, strip.columns);
  }
  if (strip.tokens > 0) {
    decay_key(strip, 0, factors(0), decayed_key);
    read_strip(from, stride, decayed_key, depth, recalled);
  }
  for (int64_t token = 0; token < strip.tokens; ++token) {
    for_each_vector(strip.columns, [&](int64_t i, auto access) {
      const Vector value = access.read(strip.values.of(token) + i);
      access.write(
          strip.rate.data != nullptr ? splat(*strip.rate.of(token)) * (value - access.read(recalled + i)) : value,
          recalled + i);
    });
    if (token + 1 < strip.tokens) decay_key(strip, token + 1, factors(token + 1), decayed_key);
    const float* query = strip.queries.of(token);
    const bool leaves = is_direct && token + 1 == strip.tokens;
    const StripPass pass{from,
                         stride,
                         leaves ? strip.next_state : state,
                         leaves ? strip.stride : kStripColumns,
                         factors(token),
                         strip.keys.of(token),
                         query,
                         decayed_key};
    update_strip(pass, depth, recalled, output);
    from = pass.to;
    stride = pass.to_stride;
    for (int64_t reader = 0; reader < strip.readers; ++reader) {
      if (reader > 0) read_strip(from, stride, query + (reader * strip.query_stride), depth, output);
      float* y = strip.y + (token * strip.y_token_stride) + (reader * strip.y_reader_stride);
      for_each_vector(strip.columns, [&](int64_t i, auto access) {
        access.write(access.read(output + i) * splat(strip.scale), y + i);
      });
    }
  }
  if (strip.has_keys_last) {
    transpose(state, kStripColumns, strip.next_state, strip.stride, depth, strip.columns);
  } else if (!is_direct) {
    copy_rows(state, kStripColumns, strip.next_state, strip.stride, depth, strip.columns);
  }
}

}  // namespace keel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
