// One step of attention over a KV cache, for every operator that has one: the composites of ir/cached_attention.h, and
// their definitions.
#pragma once

#include "ir/cached_attention.h"
#include "onnx/operators/attention/attending.h"

namespace keel::onnx {

// `x` holds the operands of CachedAttention, which need not fit its contract.
struct CachedStep {
  CachedAttention form;
  Values x = Values(CachedAttention::kOperands);
  Dim rows;
  bool is_stacked = false;  // one past holds the keys and the values

  // Each has one number for each sample, along the first of four axes: the new rows that enter the cache, and the rows
  // in use before the step and after it. They are not checked.
  [[nodiscard]] Value count() const;
  [[nodiscard]] Value before() const;
  [[nodiscard]] Value after() const;

  // Whether the contract can be met. It may assume that there are as many new keys as queries.
  [[nodiscard]] bool fits() const;
  // Both give the results of CachedAttention.
  [[nodiscard]] Values as_composite() const;
  [[nodiscard]] Values written_out(Attended* attended = nullptr) const;
};

// `size` elements along an axis, from each sample's `start` on. Those past the end are 0.
Value read_from(Value x, int axis, Value start, const Dim& size);

// One cache of CacheEviction, from its three operands.
Values evicted(const Values& x);

// In a beam search, `beams` [input, beam, position] names the beam in whose cache each position below `before` lies.
// This gives each beam all its own. The cache is [row, head, position, depth], and `before` a scalar or a column.
Value following_beams(Value cache, Value beams, Value before);

// Requires one beam for each row, and gives the table the type of CachedAttention::kBeams.
Value beams_for(Value beams, const Dim& rows);

}  // namespace keel::onnx
