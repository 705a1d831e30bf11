#include "onnx/operators/attention/attending.h"

#include <cmath>

#include "ir/decompose.h"
#include "onnx/operators/nn/interpolation.h"

namespace keel::onnx {
namespace {

Value softmax_with_sink(Value scores, Value sink) {
  const Value extra = broadcast(cast(sink, scores.dtype()), with_dim(scores.shape(), 3, 1));
  return slice(softmax(concat({scores, extra}, 3)), 3, 0, scores.dim(3));
}

// All are [batch, head, position, depth], and the bias, which may be absent, broadcasts to the scores.
Value fused_attention(Value q, Value k, Value v, Value bias, Value factor, const Shape& scores) {
  const auto by_position = [&](Value x, const Dim& rows, const Dim& columns) {
    return transpose(broadcast(x, {scores[0], scores[1], rows, columns}), {0, 2, 1, 3});
  };
  const DType result = v.dtype();
  const DType dtype = q.dtype() == v.dtype() ? result : DType::F32;
  if (!factor.scalar()) q = widened(q) * cast(factor, register_type(q.dtype()));
  const Values operands{
      by_position(cast(q, dtype), scores[2], q.dim(3)), by_position(cast(k, dtype), scores[3], q.dim(3)),
      by_position(cast(v, dtype), scores[3], v.dim(3)), bias ? by_position(bias, scores[2], scores[3]) : Value()};
  const op::Attention attention{static_cast<float>(factor.scalar().value_or(1)),
                                bias ? ZeroedQueries::Masked : ZeroedQueries::None};
  const Value y = q.builder().add(attention, operands, {dtype, with_dim(operands[0].shape(), 3, v.dim(3))});
  return transpose(cast(y, result), {0, 2, 1, 3});
}

}  // namespace

Value split_heads(Value x, int64_t heads) {
  if (x.rank() != 3 || heads < 1) fail(ErrorCode::InvalidModel, "{} cannot be split into {} heads", x.type(), heads);
  return transpose(split_axis(x, 2, heads, "the size {} cannot be split into {} heads"), {0, 2, 1, 3});
}

Value merge_heads(Value x) { return reshape(transpose(x, {0, 2, 1, 3}), {x.dim(0), x.dim(2), x.dim(1) * x.dim(3)}); }

Value for_each_head(Value x, const Dim& heads, int axis) {
  const Dim sharing = floor_div(heads, x.dim(axis));
  x.builder().require(is_equal(sharing * x.dim(axis), heads), "{} heads cannot share {}", {{heads}, {x.dim(axis)}});
  return x.dim(axis) == heads ? x : repeat_each(x, axis, sharing);
}

Value score_factor(Builder& builder, float scale, const Dim& depth) {
  return scale != 0 ? builder.scalar(DType::F32, scale) : 1.0 / sqrt(size_as(builder, depth, DType::F32));
}

void AttentionMask::add(Value mask, double hidden) {
  const Value term =
      mask.dtype() == DType::Bool ? where(mask, mask.builder().scalar(DType::F32, 0), hidden) : cast(mask, DType::F32);
  bias_ = bias_ ? bias_ + term : term;
}

Value key_distances(Value first_query, const Dim& queries, const Dim& keys) {
  Builder& builder = first_query.builder();
  return first_query + along_axis(builder.iota(queries), 0, 2) - builder.iota(keys);
}

AttentionSteps attend(Value q, Value k, Value v, const AttentionMask& mask, float scale, float softcap) {
  if (q.rank() != 4 || k.rank() != 4 || v.rank() != 4)
    fail(ErrorCode::InvalidModel, "q, k and v must have the same rank, 3 or 4");
  const Value factor = score_factor(q.builder(), scale, q.dim(3));
  AttentionSteps steps;
  steps.scores = dot(q, for_each_head(k, q.dim(1))) * cast(factor, register_type(q.dtype()));
  const Value bias =
      mask.bias() ? broadcast(cast(mask.bias(), register_type(q.dtype())), steps.scores.shape()) : Value();
  steps.capped = softcap != 0 ? tanh(steps.scores / softcap) * softcap : steps.scores;
  steps.biased = biased_scores(steps.capped, bias);
  steps.weights = mask.sink ? softmax_with_sink(steps.biased, mask.sink) : softmax(steps.biased);
  if (bias) steps.weights = where(is_all_masked(steps.biased, 3), 0.0, steps.weights);
  if (softcap == 0 && !mask.sink && q.dtype() != DType::F64 && v.dtype() != DType::F64) {
    steps.result = fused_attention(q, for_each_head(k, q.dim(1)), for_each_head(v, q.dim(1)), mask.bias(), factor,
                                   steps.scores.shape());
  } else {
    steps.result = dot(cast(steps.weights, v.dtype()), visible_values(transposed(for_each_head(v, q.dim(1))), bias));
  }
  return steps;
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
