// The body is a sum over gathered weights. It fuses into one region, so no row gets a copy of its matrices.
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

// [row, choice, n, block, byte]. A term takes all the fields of a byte, so that each byte is read once.
Value packed_terms(int64_t bits, const Values& operands) {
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
    sum = plus_optional((cast(code, real) - centre) * widened(elements), sum);
  }
  return sum * per_block(operands[ExpertProduct::kScales]);
}

}  // namespace

std::string ExpertProduct::name() const { return bits == 0 ? "experts" : formatted("experts bits={}", bits); }

Value expert_product(int64_t bits, const Values& operands) {
  return add_composite(std::make_shared<ExpertProduct>(bits), operands, [&](const Values& given) {
    const Value x = widened(given[ExpertProduct::kInput]);
    const auto of_chosen = [&](Value table) { return cast(take(table, 0, given[ExpertProduct::kChosen]), x.dtype()); };
    const Value terms = bits != 0 ? packed_terms(bits, given)
                                  : of_chosen(given[ExpertProduct::kWeights]) * reshape(x, {x.dim(0), 1, 1, x.dim(1)});
    const Value y = reshape(reduce(ReduceOp::Sum, terms, axis_range(3, terms.rank())), subshape(terms.shape(), 0, 3));
    return Values{given[ExpertProduct::kBias] ? y + of_chosen(given[ExpertProduct::kBias]) : y};
  })[0];
}

}  // namespace keel
