// What the attention operators share. Their result is one op::Attention, unless a softcap, sinks or float64 need it
// written out with products and a softmax.
#pragma once

#include <limits>

#include "onnx/import/node_context.h"

namespace keel::onnx {

// From [batch, position, heads * depth] to [batch, head, position, depth], and back.
Value split_heads(Value x, int64_t heads);
Value merge_heads(Value x);

// x with each of its heads, along `axis`, repeated for the consecutive ones of `heads` that share it.
Value for_each_head(Value x, const Dim& heads, int axis = 1);

// The float32 factor of the scores. A scale of 0 stands for 1 / sqrt(depth).
Value score_factor(Builder& builder, float scale, const Dim& depth);

// The conditions under which a query may see a key, as one additive float32 bias. Each broadcasts against
// [batch, head, query, key].
class AttentionMask {
 public:
  // A Bool is true where the key may be seen; anything else is added.
  void add(Value mask, double hidden = -std::numeric_limits<double>::infinity());
  [[nodiscard]] Value bias() const { return bias_; }

  // One more score for each row, which takes its share of the softmax but has no value. May be absent.
  Value sink;

 private:
  Value bias_;
};

// For each query and key, how far the key lies behind; `first_query` is the first query's position among the keys.
Value key_distances(Value first_query, const Dim& queries, const Dim& keys);

struct AttentionSteps {
  Value scores, capped, biased, weights, result;
};

// All are [batch, head, position, depth]; k and v may have fewer heads. A softcap of 0 stands for none.
AttentionSteps attend(Value q, Value k, Value v, const AttentionMask& mask, float scale, float softcap);

// Rotates the leading pairs of each vector. `cosines` and `sines` have one for each pair, and broadcast against x.
Value rotate(Value x, Value cosines, Value sines, bool interleaved);

// The angles' tables are [position, pair] with positions of [batch, sequence], or already [batch, sequence, pair].
Value rotated(Value x, Value cosines, Value sines, Value positions, int64_t size, bool interleaved);

// One for each sample, along the first of four axes.
Value per_sample(Value x);

// `past` may be absent.
Value after_past(Value past, Value x);

// As checked_positions, but a negative one does not count from the end.
Value checked_starts(Value starts, const Dim& count);

// The cache, with `update` written along `axis` from each sample's `start` on.
Value written_at(Value cache, Value update, int axis, Value start, bool circular);

}  // namespace keel::onnx
