// Builds op::Attention nodes, and gives their definition.
#pragma once

#include "ir/builder.h"

namespace keel {

// x with each of its heads, along `axis`, repeated for the consecutive ones of `heads` that share it.
Value for_each_head(Value x, const Dim& heads, int axis = 1);

// As models have them. q, k and v are [batch, head, position, depth], and the F32 bias is [batch, head, query, key].
// The last three may be absent.
struct AttentionOperands {
  Value q, k, v, bias, sinks, lengths;
};

// The result is [batch, head, query, depth], in the type of q and v or else the wider. Keys and values that were
// repeated for each head of a group are read once.
Value add_attention(const op::Attention& attention, AttentionOperands operands);

// The operand op::Attention::kLengths, from integers that broadcast to [batch].
Value attention_lengths(Value first_positions, Value lengths, const Dim& batch);

// Whether the window and the lengths let each query see each key. It broadcasts to the scores, and is absent if they
// hide nothing.
Value seen_keys(const op::Attention& attention, const AttentionOperands& operands);

// All but the result are [batch, head, query, key], in at least float32.
struct AttentionSteps {
  Value scores, capped, biased, weights, result;
};

AttentionSteps attention_steps(const op::Attention& attention, const AttentionOperands& operands);

// The same from a node's inputs, in the layout of its result.
Value decompose_attention(const op::Attention& attention, const Values& inputs);

}  // namespace keel
