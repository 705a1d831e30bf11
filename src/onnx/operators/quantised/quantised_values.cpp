#include "onnx/operators/quantised/quantised_values.h"

#include "ir/decompose.h"
#include "onnx/operators/tensor/coded_types.h"

namespace keel::onnx {

Quantisation quantisation_at(NodeContext& node, size_t index) {
  const auto plain = [](Value x) { return x && x.size() == 1 ? reshape(x, {}) : x; };
  return {plain(node.input(index)), plain(node.optional_input(index + 1))};
}

Value centred(Value x, Value zero_point) {
  const DType wide = integer_range(x.dtype()) ? DType::I32 : DType::F32;
  x = convert_type(x, wide);
  if (!zero_point) return x;
  zero_point = convert_type(zero_point, wide);
  return x - (zero_point.rank() == 0 ? zero_point : broadcast(zero_point, x.shape()));
}

Value dequantise(Value x, const Quantisation& quantisation) {
  return cast(centred(x, quantisation.zero_point), DType::F32) *
         broadcast(convert_type(quantisation.scale, DType::F32), x.shape());
}

Value quantise(Value x, const Quantisation& quantisation, DType to, bool saturates) {
  Value y = cast(x, DType::F32) / broadcast(convert_type(quantisation.scale, DType::F32), x.shape());
  // The quotient has the precision of its operands, unless the scale's is greater.
  if (is_half(x.dtype()) && quantisation.scale.dtype() != DType::F32) y = cast(cast(y, x.dtype()), DType::F32);
  const std::optional<Range> range = integer_range(to);
  if (range) y = map(MapOp::RoundEven, {y});
  if (quantisation.zero_point) y = y + broadcast(convert_type(quantisation.zero_point, DType::F32), x.shape());
  if (range) y = clip(y, static_cast<double>(range->low), static_cast<double>(range->high));
  return convert_type(y, to, {saturates});
}

Values quantise_dynamically(Value x) {
  const auto extreme = [&](ReduceOp op) {
    return binary(combiner(op), reshape(reduce(op, x, axis_range(0, x.rank())), {}), 0.0);
  };
  const Value least = extreme(ReduceOp::Min);
  const Value spread = extreme(ReduceOp::Max) - least;
  const Value scale = where(equal(spread, 0.0), 1.0, spread / 255.0);
  const Value zero_point = quantise(-least, {scale, {}}, DType::U8);
  return {quantise(x, {scale, zero_point}, DType::U8), scale, zero_point};
}

Value by_row(Value parameter, Value matrix) {
  return parameter && parameter.rank() == 1 && matrix.rank() > 1 ? along_axis(parameter, 0, 2) : parameter;
}

Value integer_product(Value a, Value a_zero_point, Value b, Value b_zero_point) {
  if (size_of(a.dtype()) != 1 || size_of(b.dtype()) != 1)
    fail(ErrorCode::InvalidModel, "it needs 8-bit inputs, not {} and {}", a.dtype(), b.dtype());
  return matrix_product(centred(a, by_row(a_zero_point, a)), centred(b, b_zero_point));
}

Value packed_rows(Value bytes, const Dim& rows, int64_t bits, const Dim& columns) {
  if (bytes.dtype() != DType::U8) fail(ErrorCode::InvalidModel, "a packed input must be uint8, not {}", bytes.dtype());
  const Dim row_bytes = ceil_div(columns * bits, 8);
  bytes.builder().require(is_equal(bytes.size(), rows * row_bytes), "a packed input of shape {} does not hold {}",
                          {bytes.shape(), {rows, columns}});
  return reshape(bytes, {rows, row_bytes});
}

Value unpacked(Value bytes, const Dim& rows, int64_t bits, const Dim& columns) {
  return slice(bit_fields(packed_rows(bytes, rows, bits, columns), bits), 1, 0, columns);
}

Value repeated_in_blocks(Value x, int axis, int64_t block, const Dim& size) {
  if (block < 1) fail(ErrorCode::InvalidModel, "the block size is {}", block);
  x.builder().require(is_equal(x.dim(axis), ceil_div(size, block)), "{} blocks of {} do not cover {} elements",
                      {{x.dim(axis)}, {block}, {size}});
  return slice(repeat_each(x, axis, block), axis, 0, size);
}

}  // namespace keel::onnx
