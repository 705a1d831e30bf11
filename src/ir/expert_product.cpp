// The product's body is a sum over gathered weights. It fuses into one region, so no row gets a copy of its matrices.
#include "ir/expert_product.h"

#include "ir/build.h"

namespace keel {
namespace {

// x as [field, row, 1, 1, block, byte]. It is stored, which a Bitcast ensures, so that the sum reads each field's
// elements as vectors beside the bytes.
Value stored_by_field(Value x, const Dim& blocks, const Dim& bytes, int64_t fields) {
  const Value sorted = move_axis(reshape(x, {x.dim(0), 1, 1, blocks, bytes, fields}), 5, 0);
  return fields == 1 ? sorted : x.builder().append(op::Bitcast{}, {sorted}, {sorted.type()})[0];
}

Value float4_value(Value code) {
  const std::vector<float> values{0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6};
  return take(code.builder().constant(Tensor::of(DType::F32, {16}, values)), 0, cast(code, DType::I64));
}

// [row, choice, n, block, byte]. A term takes all the fields of a byte, so that each byte is read once.
Value packed_terms(const ExpertProduct& form, const Values& operands) {
  const int64_t bits = form.bits;
  const Value x = operands[ExpertProduct::kInput];
  const DType real = register_type(x.dtype());
  const auto of_chosen = [&](Value table) { return take(table, 0, operands[ExpertProduct::kChosen]); };
  const auto per_block = [&](Value table) { return cast(of_chosen(with_unit_axis(table, 3)), real); };
  const Value bytes = cast(of_chosen(operands[ExpertProduct::kWeights]), DType::I32);
  const Value zero_points = operands[ExpertProduct::kZeroPoints];
  const Value centre = zero_points ? per_block(zero_points) : x.builder().scalar(real, 1 << (bits - 1));
  const int64_t fields = 8 / bits;
  const Value by_field = stored_by_field(x, bytes.dim(3), bytes.dim(4), fields);
  Value sum;
  for (int64_t field = 0; field < fields; ++field) {
    Value code = field > 0 ? binary(MapOp::ShiftRight, bytes, static_cast<double>(field * bits)) : bytes;
    if (field + 1 < fields) code = binary(MapOp::And, code, (1 << bits) - 1);
    const Value elements = reshape(slice(by_field, 0, field, 1), subshape(by_field.shape(), 1, 6));
    const Value weights = form.is_float4 ? cast(float4_value(code), real) : cast(code, real) - centre;
    sum = plus_optional(weights * widened(elements), sum);
  }
  return sum * per_block(operands[ExpertProduct::kScales]);
}

}  // namespace

std::string ExpertProduct::name() const {
  const std::string format = is_float4 ? " float4" : formatted(" bits={}", bits);
  return formatted("experts{}{}", bits != 0 ? format : "", swiglu ? " +swiglu" : "");
}

Value expert_product(const ExpertProduct& form, const Values& operands) {
  return add_composite(std::make_shared<ExpertProduct>(form), operands, [&](const Values& given) {
    const Value x = widened(given[ExpertProduct::kInput]);
    const auto of_chosen = [&](Value table) { return cast(take(table, 0, given[ExpertProduct::kChosen]), x.dtype()); };
    const Value terms = form.bits != 0
                            ? packed_terms(form, given)
                            : of_chosen(given[ExpertProduct::kWeights]) * reshape(x, {x.dim(0), 1, 1, x.dim(1)});
    Value y = reshape(reduce(ReduceOp::Sum, terms, axis_range(3, terms.rank())), subshape(terms.shape(), 0, 3));
    if (given[ExpertProduct::kBias]) y = y + of_chosen(given[ExpertProduct::kBias]);
    return Values{form.swiglu ? cast(gated_pairs(*form.swiglu, y), given[ExpertProduct::kInput].dtype()) : y};
  })[0];
}

Value gated_pairs(const Swiglu& swiglu, Value x) {
  const auto every_other = [&](int64_t first) { return slice(x, x.rank() - 1, first, floor_div(x.dim(-1), 2), 2); };
  const Value gate = minimum(every_other(0), swiglu.limit);
  return gate * sigmoid(gate * swiglu.alpha) * (clip(every_other(1), -swiglu.limit, swiglu.limit) + swiglu.beta);
}

std::string ExpertRouting::name() const { return formatted("route k={}{}", count, normalises ? " +normalise" : ""); }

Values route_to_experts(const ExpertRouting& form, Value scores, Value weights) {
  return add_composite(std::make_shared<ExpertRouting>(form), {scores, weights}, [&](const Values& given) {
    const Value keys = widened(given[ExpertRouting::kScores]);
    Builder& builder = keys.builder();
    const Value chosen =
        slice(builder.add(op::Sort{true, form.count}, {keys}, {DType::I64, keys.shape()}), 1, 0, form.count);
    const Value all = given[ExpertRouting::kWeights] ? widened(given[ExpertRouting::kWeights]) : softmax(keys);
    const Value shares =
        take(flat(all), 0, along_axis(builder.iota(keys.dim(0)), 0, 2) * builder.size(keys.dim(1)) + chosen);
    if (!form.normalises) return Values{chosen, shares};
    const Value total = reduce(ReduceOp::Sum, shares, {1});
    return Values{chosen, shares / where(equal(total, 0.0), 1.0, total)};
  });
}

}  // namespace keel
