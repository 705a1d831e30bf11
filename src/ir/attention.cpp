#include "ir/attention.h"

#include <limits>

#include "ir/build.h"

namespace keel {
namespace {

constexpr double kMaskedScore = -std::numeric_limits<double>::infinity();

Value swap_heads_and_positions(Value x) { return x ? transpose(x, {0, 2, 1, 3}) : x; }

// The smaller value behind a broadcast, even one that has been transposed since.
Value unbroadcast(Value x) {
  if (const auto* moved = x.as<op::Transpose>()) return transpose(unbroadcast(x.operand(0)), moved->order);
  return x.as<op::Broadcast>() != nullptr ? x.operand(0) : x;
}

// The value whose heads, along `axis`, x repeats as repeat_each does, or else x.
Value unrepeated(Value x, int axis) {
  if (const auto* moved = x.as<op::Transpose>())
    return transpose(unrepeated(x.operand(0), moved->order[axis]), moved->order);
  const Value spread = x.as<op::Reshape>() != nullptr ? x.operand(0) : Value();
  if (!spread || spread.as<op::Broadcast>() == nullptr || spread.rank() != x.rank() + 1) return x;
  const Shape merged = spliced(spread.shape(), axis, axis + 2, {spread.dim(axis) * spread.dim(axis + 1)});
  // The sizes of one axis may differ in name. They are equal, since all the others are.
  int renamed = 0;
  for (int i = 0; i < x.rank(); ++i) renamed += merged[i] == x.dim(i) ? 0 : 1;
  if (spread.operand(0).dim(axis + 1) != 1 || merged[axis] != x.dim(axis) || renamed > 1) return x;
  return reshape(broadcast(spread.operand(0), with_dim(spread.shape(), axis + 1, 1)),
                 with_dim(x.shape(), axis, spread.dim(axis)));
}

Value is_all_masked(Value x, int axis) { return equal(reduce(ReduceOp::Max, x, {axis}), kMaskedScore); }

Value biased_scores(Value scores, Value bias) {
  if (!bias) return scores;
  const Value term = cast(bias, scores.dtype());
  return where(at_most(term, kHidingBias), term, scores + term);
}

Value softmax_with_sinks(Value scores, Value sinks) {
  if (!sinks) return softmax(scores);
  const Value extra = broadcast(along_axis(cast(sinks, scores.dtype()), 1, 4), with_dim(scores.shape(), 3, 1));
  return slice(softmax(concat({scores, extra}, 3)), 3, 0, scores.dim(3));
}

}  // namespace

Value for_each_head(Value x, const Dim& heads, int axis) {
  const Dim sharing = floor_div(heads, x.dim(axis));
  x.builder().require(is_equal(sharing * x.dim(axis), heads), "{} heads cannot share {}", {{heads}, {x.dim(axis)}});
  return x.dim(axis) == heads ? x : repeat_each(x, axis, sharing);
}

Value add_attention(const op::Attention& attention, AttentionOperands operands) {
  auto& [q, k, v, bias, sinks, lengths] = operands;
  if (const Value keys = unrepeated(k, 1), values = unrepeated(v, 1); keys.dim(1) == values.dim(1)) {
    k = keys;
    v = values;
  }
  DType dtype = q.dtype() == DType::F64 || v.dtype() == DType::F64 ? DType::F64 : DType::F32;
  if (q.dtype() == v.dtype()) dtype = q.dtype();
  const auto by_position = [&](Value x) { return swap_heads_and_positions(cast(x, dtype)); };
  const Values inputs{by_position(q), by_position(k), by_position(v), swap_heads_and_positions(bias), sinks, lengths};
  return swap_heads_and_positions(
      q.builder().add(attention, inputs, {dtype, with_dim(inputs[0].shape(), 3, v.dim(3))}));
}

Value attention_lengths(Value first_positions, Value lengths, const Dim& batch) {
  constexpr double kFar = 1 << 30;
  const auto column = [&](Value x) {
    return broadcast(along_axis(cast(clip(cast(x, DType::I64), -kFar, kFar), DType::I32), 0, 2), {batch, 1});
  };
  return concat({column(first_positions), column(lengths)}, 1);
}

Value seen_keys(const op::Attention& attention, const AttentionOperands& operands) {
  Builder& builder = operands.q.builder();
  const Value keys = along_axis(builder.iota(operands.k.dim(2)), 3, 4);
  const Value steps = along_axis(builder.iota(operands.q.dim(2)), 2, 4);
  Value positions = steps + builder.size(attention.first_position);
  Value seen;
  const auto demand = [&](Value condition) { seen = seen ? both(seen, condition) : condition; };
  if (operands.lengths) {
    const auto column = [&](int64_t i) { return along_axis(cast(slice(operands.lengths, 1, i, 1), DType::I64), 0, 4); };
    positions = minimum(steps + column(0), column(1) - 1.0);
    demand(less(keys, column(1)));
  }
  const auto [behind, ahead] = attention.window;
  if (behind != KeyWindow::kUnbounded) demand(at_most(positions - keys, builder.size(behind)));
  if (ahead != KeyWindow::kUnbounded) demand(at_most(keys - positions, builder.size(ahead)));
  return seen;
}

AttentionSteps attention_steps(const op::Attention& attention, const AttentionOperands& operands) {
  const Value q = operands.q;
  Value bias = operands.bias ? unbroadcast(operands.bias) : Value();
  if (const Value seen = seen_keys(attention, operands))
    bias = where(seen, bias ? bias : q.builder().scalar(DType::F32, 0), kMaskedScore);

  AttentionSteps steps;
  steps.scores = widened(dot(q, for_each_head(operands.k, q.dim(1)), attention.scale));
  steps.capped = attention.softcap != 0 ? tanh(steps.scores / attention.softcap) * attention.softcap : steps.scores;
  steps.biased = biased_scores(steps.capped, bias);
  Value weights = softmax_with_sinks(steps.biased, operands.sinks);
  if (attention.zeroed == ZeroedQueries::Undefined) weights = where(is_nan(weights), 0.0, weights);

  // Padding and the unused tail of a cache, which every query masks, may hold anything.
  Value values = transposed(for_each_head(operands.v, q.dim(1)));
  if (bias) values = where(is_all_masked(bias, 2), 0.0, values);
  const auto zeroed = [&](Value x) {
    return attention.zeroed == ZeroedQueries::Masked ? where(is_all_masked(steps.biased, 3), 0.0, x) : x;
  };
  steps.weights = zeroed(weights);
  steps.result = zeroed(dot(cast(weights, values.dtype()), values));
  return steps;
}

Value decompose_attention(const op::Attention& attention, const Values& inputs) {
  const auto by_head = [&](size_t index) { return swap_heads_and_positions(inputs[index]); };
  const AttentionOperands operands{by_head(0),
                                   by_head(1),
                                   by_head(2),
                                   by_head(op::Attention::kBias),
                                   inputs[op::Attention::kSinks],
                                   inputs[op::Attention::kLengths]};
  return swap_heads_and_positions(attention_steps(attention, operands).result);
}

}  // namespace keel
