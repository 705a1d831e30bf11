// What the attention operators share. The result of each is one op::Attention.
#pragma once

#include <limits>

#include "ir/attention.h"
#include "onnx/import/node_context.h"

namespace keel::onnx {

// From [batch, position, heads * depth] to [batch, head, position, depth], and back.
Value split_heads(Value x, int64_t heads);
Value merge_heads(Value x);

// The float32 factor of the scores. A scale of 0 stands for 1 / sqrt(depth).
Value score_factor(Builder& builder, float scale, const Dim& depth);

// Which keys each query sees. The fields are those of op::Attention.
struct AttentionMask {
  KeyWindow window;
  Dim first_position;
  Value first_positions, lengths;  // integers for each sample, present together
  Value sinks;                     // a scalar, or one for each head
  Value bias;                      // float32; broadcasts against [batch, head, query, key]

  // To the bias. A Bool is true where the key may be seen; anything else is added.
  void add(Value mask, double hidden = -std::numeric_limits<double>::infinity());
};

struct Attended {
  Value result;
  AttentionSteps steps;  // for the operators that can show them
  Value is_seen;         // see seen_keys
};

// All are [batch, head, position, depth]; k and v may have fewer heads. A softcap of 0 stands for none.
Attended attend(Value q, Value k, Value v, const AttentionMask& mask, float scale, float softcap);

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
