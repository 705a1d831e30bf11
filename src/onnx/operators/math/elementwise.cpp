// Arithmetic, logic, comparisons and casts.
#include <array>
#include <limits>

#include "ir/log_sum.h"
#include "onnx/import/registry.h"
#include "onnx/operators/nn/named_activation.h"
#include "onnx/operators/tensor/coded_types.h"
#include "onnx/operators/text/text_values.h"

namespace keel::onnx {
namespace {

template <MapOp kOp>
Values unary(NodeContext& node) {
  return {map(kOp, {node.input(0)})};
}

template <MapOp kOp>
Values pairwise(NodeContext& node) {
  return {map(kOp, {node.input(0), node.input(1)})};
}

template <MapOp kOp>
Values swapped(NodeContext& node) {
  return {map(kOp, {node.input(1), node.input(0)})};
}

template <MapOp kOp>
Values variadic(NodeContext& node) {
  Value total = node.input(0);
  for (const Value& next : node.inputs(1)) total = map(kOp, {total, next});
  return {total};
}

Values average(NodeContext& node) {
  return {variadic<MapOp::Add>(node)[0] / static_cast<double>(node.inputs().size())};
}

Values reciprocal(NodeContext& node) { return {1.0 / node.input(0)}; }

Value without_float_cast(Value x) {
  return x.as<op::Cast>() != nullptr && is_float(x.operand(0).dtype()) ? x.operand(0) : x;
}

// The operand of a reduction, but for the casts that a half type puts around one. Absent if x is anything else.
Value operand_of_reduction(Value x, const op::Reduce& wanted) {
  const op::Reduce* reduction = without_float_cast(x).as<op::Reduce>();
  return reduction != nullptr && *reduction == wanted ? without_float_cast(without_float_cast(x).operand(0)) : Value();
}

// A log-softmax that is written out, as ONNX's own function for it is, gets the operator's accuracy.
Values logarithm(NodeContext& node) {
  const Value x = node.input(0);
  if (const op::Reduce* sum = without_float_cast(x).as<op::Reduce>()) {
    const std::vector<int> axes = sum->axes;
    const Value terms = operand_of_reduction(x, {ReduceOp::Sum, axes});
    const Value shifted = terms && terms.is_map(MapOp::Exp) ? terms.operand(0) : Value();
    if (shifted && shifted.is_map(MapOp::Sub) &&
        operand_of_reduction(shifted.operand(1), {ReduceOp::Max, axes}) == shifted.operand(0))
      return {cast(log_sum_of_shifted(widened(shifted), axes), x.dtype())};
  }
  return {log(x)};
}

Values exponential_minus_one(NodeContext& node) {
  const Value x = widened(node.input(0));
  // So near 0 the result is x in every type, and halving x might underflow.
  return {cast(where(less(abs(x), 0x1p-60), x, exp_minus_one(x)), node.input(0).dtype())};
}

Values sign(NodeContext& node) {
  const Value x = node.input(0);
  return {where(less(0.0, x), 1.0, is_unsigned(x.dtype()) ? x : where(less(x, 0.0), -1.0, x))};
}

// Exponentiation by squaring, since float64 cannot hold every 64-bit power. Only 1 and -1 have negative powers other
// than 0.
Value integer_power(Value base, Value exponent) {
  Value bits = abs(cast(exponent, DType::I64));
  // Any other base overflows from the 64th power on, so of a larger exponent only its parity matters.
  bits = where(less(bits, 64.0), bits, binary(MapOp::And, bits, 1.0) + 62.0);
  Value result = scalar_like(base, 1);
  Value square = base;
  for (int bit = 1; bit < 64; bit *= 2) {
    result = where(equal(binary(MapOp::And, bits, bit), 0.0), result, result * square);
    square = square * square;
  }
  return where(binary(MapOp::And, less(exponent, 0.0), less(1.0, abs(base))), 0.0, result);
}

Values power(NodeContext& node) {
  const Value x = node.input(0);
  const Value y = node.input(1);
  if (y.rank() <= x.rank() && y.scalar() == 2.0) return {x * x};
  if (y.rank() <= x.rank() && y.scalar() == 3.0) return {x * x * x};
  if (is_integer(x.dtype()) && is_integer(y.dtype())) return {integer_power(x, y)};
  const DType computed = is_float(x.dtype()) ? register_type(x.dtype()) : DType::F64;
  return {cast(binary(MapOp::Pow, cast(x, computed), cast(y, computed)), x.dtype())};
}

Values modulo(NodeContext& node) {
  const Value divisor = node.input(1);
  const Value remainder = binary(MapOp::Rem, node.input(0), divisor);
  if (node.flag("fmod")) return {remainder};
  // The result takes the divisor's sign.
  const Value signs_differ = where(less(divisor, 0.0), less(0.0, remainder), less(remainder, 0.0));
  const Value result = where(signs_differ, remainder + divisor, remainder);
  if (!is_float(result.dtype())) return {result};
  return {where(equal(remainder, 0.0), where(less(divisor, 0.0), -abs(remainder), abs(remainder)), result)};
}

Values bit_shift(NodeContext& node) {
  const Value x = node.input(0);
  if (node.choice("direction", {"LEFT", "RIGHT"}) == "LEFT") return {binary(MapOp::ShiftLeft, x, node.input(1))};
  const auto shifted = [&](Value bits) { return binary(MapOp::ShiftRight, bits, node.input(1)); };
  if (is_unsigned(x.dtype())) return {shifted(x)};
  // A negative number is inverted before and after, which shifts ones in.
  return {where(less(x, 0.0), map(MapOp::Not, {shifted(map(MapOp::Not, {x}))}), shifted(x))};
}

Value decoded(Value x) { return is_coded(x.dtype()) ? convert_type(x, DType::F32) : x; }

Values is_not_a_number(NodeContext& node) { return {is_nan(decoded(node.input(0)))}; }

Values is_infinite(NodeContext& node) {
  // Nothing equals NaN.
  const auto matches = [&](std::string_view wanted, double sign) {
    using Limits = std::numeric_limits<double>;
    return equal(decoded(node.input(0)), node.flag(wanted, true) ? sign * Limits::infinity() : Limits::quiet_NaN());
  };
  return {binary(MapOp::Or, matches("detect_positive", 1), matches("detect_negative", -1))};
}

Values choose(NodeContext& node) { return {where(node.input(0), node.input(1), node.input(2))}; }

Values clamp_between(NodeContext& node) {
  Value x = node.input(0);
  if (const auto low = node.find<float>("min")) x = maximum(x, *low);
  if (const auto high = node.find<float>("max")) x = minimum(x, *high);
  if (node.has_input(1)) x = maximum(x, node.scalar_input(1));
  if (node.has_input(2)) x = minimum(x, node.scalar_input(2));
  return {x};
}

// `to` is an element type's number.
Items cast_input(NodeContext& node, int64_t to) {
  const Encoding encoding{node.flag("saturate", true), node.choice("round_mode", {"up", "down", "nearest"})};
  const Value x = node.input(0);
  const bool is_text = node.item(0).form.is_text;
  if (to == kStringType) return {Item(is_text ? x : numbers_to_text(node, decoded(x)), true)};
  return {convert_type(is_text ? text_to_numbers(node, x, element_type(to)) : x, element_type(to), encoding)};
}

Items convert(NodeContext& node) { return cast_input(node, node.required<int64_t>("to")); }

Items convert_like(NodeContext& node) {
  return cast_input(node, node.item(1).form.is_text ? kStringType : static_cast<int64_t>(node.input(1).dtype()));
}

Values reinterpret(NodeContext& node) {
  const Value x = node.input(0);
  const DType to = element_type(node.required<int64_t>("to"));
  if (bits_of(to) != bits_of(x.dtype())) fail(ErrorCode::InvalidModel, "{} and {} differ in width", x.dtype(), to);
  // Between integers a cast wraps, which keeps the bits.
  if (to == x.dtype() || (!is_float(to) && !is_float(x.dtype()) && !is_coded(to) && !is_coded(x.dtype())))
    return {cast(x, to)};
  return node.builder().append(op::Bitcast{}, {x}, {{to, x.shape()}});
}

Items identity(NodeContext& node) { return {node.item(0)}; }

}  // namespace

Operators elementwise_operators() {
  static constexpr auto kRows = std::to_array<Operator>({
      {"Abs", unary<MapOp::Abs>},
      {"Acos", unary<MapOp::Acos>},
      {"Acosh", unary<MapOp::Acosh>},
      {"Asin", unary<MapOp::Asin>},
      {"Asinh", unary<MapOp::Asinh>},
      {"Atan", unary<MapOp::Atan>},
      {"Atanh", unary<MapOp::Atanh>},
      {"Ceil", unary<MapOp::Ceil>},
      {"Cos", unary<MapOp::Cos>},
      {"Cosh", unary<MapOp::Cosh>},
      {"Erf", unary<MapOp::Erf>},
      {"Exp", unary<MapOp::Exp>},
      {"Floor", unary<MapOp::Floor>},
      {"Log", logarithm},
      {"Log1p", unary<MapOp::Log1p>},
      {"Neg", unary<MapOp::Neg>},
      {"Not", unary<MapOp::Not>},
      {"Sigmoid", unary<MapOp::Sigmoid>},
      {"Sin", unary<MapOp::Sin>},
      {"Sinh", unary<MapOp::Sinh>},
      {"Sqrt", unary<MapOp::Sqrt>},
      {"Tan", unary<MapOp::Tan>},
      {"Tanh", unary<MapOp::Tanh>},
      {"Round", unary<MapOp::RoundEven>},
      {"BitwiseNot", unary<MapOp::Not>},
      {"Add", pairwise<MapOp::Add>},
      {"Sub", pairwise<MapOp::Sub>},
      {"Mul", pairwise<MapOp::Mul>},
      {"Div", pairwise<MapOp::Div>},
      {"And", pairwise<MapOp::And>},
      {"Or", pairwise<MapOp::Or>},
      {"Xor", pairwise<MapOp::Xor>},
      {"BitwiseAnd", pairwise<MapOp::And>},
      {"BitwiseOr", pairwise<MapOp::Or>},
      {"BitwiseXor", pairwise<MapOp::Xor>},
      {"Equal", pairwise<MapOp::Equal>},
      {"Less", pairwise<MapOp::Less>},
      {"LessOrEqual", pairwise<MapOp::LessEqual>},
      {"Greater", swapped<MapOp::Less>},
      {"GreaterOrEqual", swapped<MapOp::LessEqual>},
      {"Sum", variadic<MapOp::Add>},
      {"Min", variadic<MapOp::Min>},
      {"Max", variadic<MapOp::Max>},
      {"Mean", average},
      {"Reciprocal", reciprocal},
      {"Expm1", exponential_minus_one},
      {"Sign", sign},
      {"Pow", power},
      {"Mod", modulo},
      {"BitShift", bit_shift},
      {"IsNaN", is_not_a_number},
      {"IsInf", is_infinite},
      {"Where", choose},
      {"Clip", clamp_between},
      {"Cast", convert},
      {"CastLike", convert_like},
      {"Identity", identity},
      {"MemcpyFromHost", identity},
      {"MemcpyToHost", identity},
      {"BitCast", reinterpret},
  });
  return kRows;
}

}  // namespace keel::onnx
