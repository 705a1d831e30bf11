#include "onnx/operators/attention/attending.h"

#include <cmath>

#include "onnx/operators/nn/interpolation.h"

namespace keel::onnx {

Value split_heads(Value x, int64_t heads) {
  if (x.rank() != 3 || heads < 1) fail(ErrorCode::InvalidModel, "{} cannot be split into {} heads", x.type(), heads);
  return transpose(split_axis(x, 2, heads, "the size {} cannot be split into {} heads"), {0, 2, 1, 3});
}

Value merge_heads(Value x) { return reshape(transpose(x, {0, 2, 1, 3}), {x.dim(0), x.dim(2), x.dim(1) * x.dim(3)}); }

Value score_factor(Builder& builder, float scale, const Dim& depth) {
  return scale != 0 ? builder.scalar(DType::F32, scale) : 1.0 / sqrt(size_as(builder, depth, DType::F32));
}

void AttentionMask::add(Value mask, double hidden) {
  const Value term =
      mask.dtype() == DType::Bool ? where(mask, mask.builder().scalar(DType::F32, 0), hidden) : cast(mask, DType::F32);
  bias = bias ? bias + term : term;
}

Attended attend(Value q, Value k, Value v, const AttentionMask& mask, float scale, float softcap) {
  if (q.rank() != 4 || k.rank() != 4 || v.rank() != 4)
    fail(ErrorCode::InvalidModel, "q, k and v must have the same rank, 3 or 4");
  // The product checks the sizes, and is then dropped.
  const Shape scores = dot(q, for_each_head(k, q.dim(1))).shape();
  const Dim& batch = scores[0];
  const Dim shared_heads = k.dim(1) == q.dim(1) ? scores[1] : k.dim(1);
  const Value factor = score_factor(q.builder(), scale, q.dim(3));
  if (!factor.scalar()) q = widened(q) * cast(factor, register_type(q.dtype()));
  const Dim depth = q.dim(3).is_constant() ? q.dim(3) : k.dim(3);
  const AttentionOperands operands{
      .q = broadcast(q, {batch, scores[1], scores[2], depth}),
      .k = broadcast(cast(k, q.dtype()), {batch, shared_heads, scores[3], depth}),
      .v = broadcast(v, {batch, shared_heads, scores[3], v.dim(3)}),
      .bias = mask.bias ? broadcast(mask.bias, scores) : Value(),
      .sinks = mask.sinks ? broadcast(cast(mask.sinks, DType::F32), {scores[1]}) : Value(),
      .lengths = mask.lengths ? attention_lengths(mask.first_positions, mask.lengths, batch) : Value()};
  const bool masks = mask.bias || mask.lengths || mask.window.hides();
  const op::Attention attention{.scale = static_cast<float>(factor.scalar().value_or(1)),
                                .zeroed = masks ? ZeroedQueries::Masked : ZeroedQueries::None,
                                .window = mask.window,
                                .first_position = mask.window.hides() && !mask.lengths ? mask.first_position : 0,
                                .softcap = softcap};
  return {cast(add_attention(attention, operands), v.dtype()), attention_steps(attention, operands),
          seen_keys(attention, operands)};
}

Value rotate(Value x, Value cosines, Value sines, bool interleaved) {
  const int last = x.rank() - 1;
  const Dim pairs = cosines.dim(-1);
  x.builder().require(is_at_most(2 * pairs, x.dim(last)), "{} pairs do not fit vectors of {}",
                      {{pairs}, {x.dim(last)}});
  const Value first = slice(x, last, 0, pairs, interleaved ? 2 : 1);
  const Value second = slice(x, last, interleaved ? 1 : pairs, pairs, interleaved ? 2 : 1);
  cosines = broadcast(cosines, first.shape());
  sines = broadcast(sines, first.shape());
  const Values turned{first * cosines - second * sines, first * sines + second * cosines};
  const Value rest = slice(x, last, 2 * pairs, x.dim(last) - 2 * pairs);
  if (!interleaved) return concat({turned[0], turned[1], rest}, last);
  return concat({reshape(stack(turned, last + 1), with_dim(x.shape(), last, 2 * pairs)), rest}, last);
}

Value after_past(Value past, Value x) { return past ? concat({past, x}, 2) : x; }

Value per_sample(Value x) { return along_axis(cast(x, DType::I64), 0, 4); }

Value rotated(Value x, Value cosines, Value sines, Value positions, int64_t size, bool interleaved) {
  const auto looked_up = [&](Value table) {
    if (positions) table = gather(table, 0, checked_positions(positions, table.dim(0)));
    if (table.rank() != 3)
      fail(ErrorCode::InvalidModel, "the angles have shape {}, but need 3 axes", shape_text(table.shape()));
    return with_unit_axis(size > 0 ? slice(table, 2, 0, min(table.dim(2), size / 2)) : table, 1);
  };
  return rotate(x, looked_up(cosines), looked_up(sines), interleaved);
}

Value checked_starts(Value starts, const Dim& count) {
  const Dim limit = max(count, Dim(0));
  return checked_positions(where(less(starts, 0.0), starts.builder().size(limit), starts), limit);
}

Value written_at(Value cache, Value update, int axis, Value start, bool circular) {
  Builder& builder = cache.builder();
  Value source = builder.iota(cache.dim(axis)) - along_axis(cast(start, DType::I64), 0, 2);
  if (circular) source = wrapped(source, cache.dim(axis));
  update = expect_shape(update, with_dim(cache.shape(), axis, update.dim(axis)),
                        "the update has shape {}, but the cache needs {}");
  const Value rows = move_axis(update, axis, 1);
  const Value firsts = along_axis(builder.iota(rows.dim(0)), 0, 2) * builder.size(rows.dim(1));
  const Value picked =
      gather(reshape(rows, spliced(rows.shape(), 0, 2, {rows.dim(0) * rows.dim(1)})), 0, firsts + source);
  const Value is_new = binary(MapOp::And, at_most(0.0, source), less(source, builder.size(rows.dim(1))));
  return where(reshape(is_new, with_dim(with_dim(Shape(cache.rank(), 1), 0, is_new.dim(0)), axis, is_new.dim(1))),
               move_axis(picked, 1, axis), cache);
}

}  // namespace keel::onnx
