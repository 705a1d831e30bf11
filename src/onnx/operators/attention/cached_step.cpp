#include "onnx/operators/attention/cached_step.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "ir/composite.h"
#include "ir/decompose.h"
#include "onnx/operators/quantised/quantised_values.h"

namespace keel::onnx {
namespace {

using Step = CachedAttention;

DType stored_type(CacheCoding coding, DType plain) {
  if (coding == CacheCoding::Plain) return plain;
  return coding == CacheCoding::Int8 ? DType::I8 : coding == CacheCoding::Int4 ? DType::U8 : DType::F8E4M3FN;
}

// x is [batch, head, position, depth], and the scales are [head, depth].
Value cache_codes(CacheCoding coding, Value x, Value scales) {
  if (coding == CacheCoding::Plain) return x;
  const Value divisors = with_unit_axis(where(equal(scales, 0.0), 1.0, scales), 1);
  const Value codes = quantise(widened(x), {divisors, {}}, coding == CacheCoding::Float8 ? DType::F8E4M3FN : DType::I8);
  if (coding != CacheCoding::Int4) return codes;
  const Value nibbles = cast(clip(codes, -8.0, 7.0) + 8.0, DType::U8);
  const Dim bytes = floor_div(x.dim(3), 2);
  x.builder().require(is_equal(2 * bytes, x.dim(3)), "heads of {} cannot be stored two to a byte", {{x.dim(3)}});
  return slice(nibbles, 3, 0, bytes, 2) + slice(nibbles, 3, 1, bytes, 2) * 16.0;
}

Value cache_numbers(CacheCoding coding, Value cache, Value scales, DType dtype) {
  if (coding == CacheCoding::Plain) return cache;
  scales = with_unit_axis(scales, 1);
  return cast(coding == CacheCoding::Int4 ? dequantise(bit_fields(cache, 4), {scales, scalar_like(cache, 8)})
                                          : dequantise(cache, {scales, {}}),
              dtype);
}

// It may be absent.
Value past_in(const CachedStep& step, size_t which) {
  if (!step.is_stacked) return step.x[Step::kPastKeys + which];
  const Dim batch = step.x[Step::kQueries].dim(0);
  return slice(step.x[Step::kPastKeys], 0, batch * static_cast<int64_t>(which), batch);
}

// q, k and v as [batch, head, position, depth], after the norms and the rotation.
Values prepared_heads(const Step& form, const Values& x, Value before) {
  Values qkv;
  for (size_t i = 0; i < 3; ++i) qkv.push_back(move_axis(x[i], 1, 2));
  for (size_t i = 0; i < 2; ++i) {
    if (const Value weights = x[Step::kQueryNorm + i])
      qkv[i] = normalise(qkv[i], i == 0 ? form.query_epsilon : form.key_epsilon, false) * weights;
    if (!x[Step::kCosines]) continue;
    const Value positions =
        x[Step::kPositions] ? x[Step::kPositions] : along_axis(before, 0, 2) + x[0].builder().iota(x[0].dim(1));
    const Value own = checked_starts(pad_zeros(positions, 1, 0, qkv[i].dim(2)), x[Step::kCosines].dim(0));
    qkv[i] = rotated(qkv[i], x[Step::kCosines], x[Step::kSines], own, 0, form.interleaved);
  }
  return qkv;
}

// The past, with the new rows from `before` on, in `rows` rows.
Value appended(Value past, Value new_rows, Value before, const Dim& rows) {
  return past ? written_at(pad_zeros(past, 2, 0, rows), new_rows, 2, before, false) : new_rows;
}

Value cleared_from(Value cache, Value end) {
  return where(less(along_axis(cache.builder().iota(cache.dim(2)), 2, 4), end), cache,
               blank(cache.builder(), cache.type()));
}

}  // namespace

Value CachedStep::count() const {
  const Value q = x[Step::kQueries];
  return x[Step::kQueryLengths] ? per_sample(x[Step::kQueryLengths]) : q.builder().size(q.dim(1));
}

Value CachedStep::after() const { return per_sample(x[Step::kLast]) + 1.0; }

Value CachedStep::before() const {
  return where(x[Step::kQueries].builder().sizes({form.is_prompt}, {}, DType::Bool), 0.0, after() - count());
}

bool CachedStep::fits() const {
  const Value q = x[Step::kQueries];
  const auto has_past = [&](size_t which) {
    const Value past = x[Step::kPastKeys + (is_stacked ? 0 : which)];
    return past && past.rank() == 4 && past.dtype() == stored_type(form.codings[which], q.dtype()) &&
           x[Step::kKeys + which].dim(3) == q.dim(3);
  };
  const auto has_other_type = [&](size_t index) { return x[index] && x[index].dtype() != q.dtype(); };
  const auto has_other_integers = [&](size_t index) { return x[index] && x[index].dtype() != DType::I32; };
  const Value table = x[Step::kCosines];
  return register_type(q.dtype()) == DType::F32 && q.dim(3).is_constant() && q.dim(3) != 0 && has_past(0) &&
         has_past(1) && !has_other_integers(Step::kLast) && !has_other_integers(Step::kQueryLengths) &&
         (!table || (table.rank() == 2 && table.dim(1).is_constant() && table.dim(1) != 0)) &&
         std::ranges::none_of(
             std::array{Step::kKeys, Step::kValues, Step::kCosines, Step::kSines, Step::kQueryNorm, Step::kKeyNorm},
             has_other_type) &&
         (!x[Step::kBias] || x[Step::kBias].rank() == 4) &&
         q.builder().assume(is_equal(x[Step::kKeys].dim(1), q.dim(1)));
}

// Gives the operands the shapes of the contract.
Values CachedStep::as_composite() const {
  CachedStep step = *this;
  Values& y = step.x;
  const Shape q = y[Step::kQueries].shape();
  const Dim shared_heads = y[Step::kKeys].dim(2);
  const Dim capacity = y[Step::kPastKeys].dim(2);
  for (size_t i = 0; i < 2; ++i) {
    y[Step::kKeys + i] = expect_shape(y[Step::kKeys + i], with_dim(q, 2, shared_heads),
                                      "the new keys or values have shape {}, but the queries need {}");
    if (!y[Step::kPastKeys + i]) continue;
    const Shape shape{is_stacked ? 2 * q[0] : q[0], shared_heads, capacity,
                      form.codings[i] == CacheCoding::Int4 ? floor_div(q[3], 2) : q[3]};
    y[Step::kPastKeys + i] = expect_shape(y[Step::kPastKeys + i], shape, "a cache has shape {}, but needs {}");
  }
  const auto spread = [&](size_t index, const Shape& shape) {
    if (y[index]) y[index] = broadcast(y[index], shape);
  };
  if (const Value table = y[Step::kCosines])
    y[Step::kSines] = expect_shape(y[Step::kSines], table.shape(), "the sines have shape {}, but the cosines {}");
  for (const size_t index : {Step::kSinks, Step::kBias}) y[index] = y[index] ? cast(y[index], DType::F32) : Value();
  spread(Step::kLast, {q[0]});
  spread(Step::kQueryLengths, {q[0]});
  spread(Step::kPositions, {q[0], q[1]});
  spread(Step::kSinks, {q[2]});
  if (const Value bias = y[Step::kBias]) spread(Step::kBias, {q[0], q[2], q[1], bias.dim(3)});
  if (step.form.scale == 0) step.form.scale = 1 / std::sqrt(static_cast<float>(q[3].value()));
  return add_composite(std::make_shared<Step>(step.form), y, [&](const Values& operands) {
    return CachedStep{step.form, operands, rows, is_stacked}.written_out();
  });
}

Values CachedStep::written_out(Attended* attended) const {
  const Dim queries = x[Step::kQueries].dim(1);
  const auto within = [&](const Dim& most, size_t index) { return x[index] ? min(most, x[index].dim(-1)) : most; };
  const Dim capacity = x[Step::kPastKeys] ? x[Step::kPastKeys].dim(2) : 0;
  const Value first = checked_starts(before(), within(min(rows - queries, capacity), Step::kBeams) + 1);
  const Value length = checked_starts(after(), within(select(form.is_prompt, queries, rows), Step::kBias) + 1);
  // ONNX Runtime stores a prompt's padding, unless it knows each sample's number of queries.
  const Value written = first + (x[Step::kQueryLengths] ? checked_starts(count(), queries + 1) : count());
  Values qkv = prepared_heads(form, x, first);

  Values results(1);
  for (size_t i = 0; i < 2; ++i) {
    const Value scales = x[Step::kKeyScales + i];
    const Value new_rows = cache_codes(form.codings[i], qkv[i + 1], scales);
    const Value whole = appended(past_in(*this, i), new_rows, first, rows);
    Value cache = cleared_from(whole, written);
    results.push_back(form.presents == Step::Presents::NewRows    ? new_rows
                      : form.presents == Step::Presents::PastTail ? whole
                                                                  : cache);
    if (x[Step::kBeams]) cache = following_beams(cache, x[Step::kBeams], along_axis(first, 0, 2));
    qkv[i + 1] = cache_numbers(form.codings[i], cache, scales, qkv[i + 1].dtype());
  }
  if (is_stacked) results = {{}, concat({results[1], results[2]}, 0)};

  AttentionMask mask{.window = form.window, .first_positions = first, .lengths = length, .sinks = x[Step::kSinks]};
  if (const Value bias = x[Step::kBias]) mask.add(pad_zeros(bias, 3, 0, qkv[1].dim(2)));
  const Attended all = attend(qkv[0], qkv[1], qkv[2], mask, form.scale, form.softcap);
  results[Step::kMixed] = move_axis(all.result, 1, 2);
  if (attended != nullptr) *attended = all;
  return results;
}

Value read_from(Value x, int axis, Value start, const Dim& size) {
  return written_at(blank(x.builder(), {x.dtype(), with_dim(x.shape(), axis, size)}), x, axis, -start, false);
}

Values evicted(const Values& x) {
  const auto move = [&](int64_t column) { return per_sample(slice(x[CacheEviction::kMoves], 1, column, 1)); };
  const Dim capacity = x[CacheEviction::kPast].dim(2);
  const Value new_rows = x[CacheEviction::kNewRows];
  const Value whole = appended(x[CacheEviction::kPast], new_rows, move(0), capacity + new_rows.dim(2));
  return {read_from(cleared_from(whole, move(0) + move(1)), 2, move(2), capacity)};
}

Value following_beams(Value cache, Value beams, Value before) {
  Builder& builder = cache.builder();
  const Dim rows = cache.dim(0);
  const Dim length = cache.dim(2);
  const Value count = builder.size(beams.dim(1));
  const Value own = along_axis(builder.iota(rows), 0, 2);
  const Value first = own / count * count;
  const Value named = pad_zeros(reshape(cast(beams, DType::I64), {rows, beams.dim(2)}), 1, 0, length);
  const Value sources =
      first + checked_starts(where(less(builder.iota(length), before), named, own - first), beams.dim(1));
  const Value all = reshape(move_axis(cache, 2, 1), {rows * length, cache.dim(1), cache.dim(3)});
  return move_axis(gather(all, 0, sources * builder.size(length) + builder.iota(length)), 1, 2);
}

Value beams_for(Value beams, const Dim& rows) {
  if (beams.rank() != 3 || !is_integer(beams.dtype()))
    fail(ErrorCode::InvalidModel, "cache_indirection needs integers with 3 axes, but is {}", beams.type());
  beams.builder().require(is_equal(beams.dim(0) * beams.dim(1), rows),
                          "cache_indirection of shape {} does not fit a batch of {}", {beams.shape(), {rows}});
  return cast(beams, DType::I32);
}

}  // namespace keel::onnx
