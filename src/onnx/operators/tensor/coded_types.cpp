#include "onnx/operators/tensor/coded_types.h"

#include <cmath>
#include <limits>

namespace keel::onnx {
namespace {

using Limits = std::numeric_limits<float>;

struct FloatFormat {
  int mantissa_bits;
  int bias;
  int greatest;  // the code of the greatest finite value
  int sign;      // the sign bit, if there is one
  int nan;       // with a sign of 0x80, a format whose NaN is 0x80 has no -0
  int infinity;  // what an overflow becomes without saturation

  // Goes on past the greatest code as if the exponent did.
  [[nodiscard]] double magnitude(int code) const {
    const int exponent = code >> mantissa_bits;
    const int mantissa = code & ((1 << mantissa_bits) - 1);
    if (exponent == 0 && mantissa_bits > 0) return std::ldexp(mantissa, 1 - bias - mantissa_bits);
    return std::ldexp((1 << mantissa_bits) + mantissa, exponent - bias - mantissa_bits);
  }
};

FloatFormat format_of(DType dtype) {
  switch (dtype) {
    case DType::F8E4M3FN: return {3, 7, 0x7e, 0x80, 0x7f, 0x7f};
    case DType::F8E4M3FNUZ: return {3, 8, 0x7f, 0x80, 0x80, 0x80};
    case DType::F8E5M2: return {2, 15, 0x7b, 0x80, 0x7e, 0x7c};
    case DType::F8E5M2FNUZ: return {2, 16, 0x7f, 0x80, 0x80, 0x80};
    // These have no NaN, and ONNX gives -0 for one.
    case DType::F4E2M1: return {1, 1, 0x7, 0x8, 0x8, 0x7};
    case DType::F6E2M3: return {3, 1, 0x1f, 0x20, 0x20, 0x1f};
    case DType::F6E3M2: return {2, 3, 0x1f, 0x20, 0x20, 0x1f};
    default: return {0, 127, 0xfe, 0, 0xff, 0xff};
  }
}

Value table(Builder& builder, const std::vector<float>& entries) {
  return builder.constant(Tensor::of(DType::F32, {std::ssize(entries)}, entries));
}

Value decode(Value x) {
  const Value codes = cast(cast(x, DType::U8), DType::I64);
  if (const std::optional<Range> range = integer_range(x.dtype())) {
    const auto offset = static_cast<double>(-range->low);
    return binary(MapOp::And, cast(codes, DType::I32) + offset, static_cast<double>(range->high - range->low)) - offset;
  }
  const FloatFormat format = format_of(x.dtype());
  std::vector<float> values;
  for (int byte = 0; byte < 256; ++byte) {
    const int code = byte & (format.sign - 1);
    auto value = static_cast<float>(format.magnitude(code));
    if (code > format.greatest)
      value = code == format.infinity && format.infinity != format.nan ? Limits::infinity() : Limits::quiet_NaN();
    if (byte == 0x80 && format.nan == 0x80) value = Limits::quiet_NaN();
    values.push_back((byte & format.sign) != 0 ? -value : value);
  }
  return take(table(x.builder(), values), 0, codes);
}

// The least magnitude that becomes each code. One more code than the format has stands for overflow.
std::vector<float> thresholds(const FloatFormat& format, std::string_view exponent_rounding) {
  std::vector<float> least(256, Limits::quiet_NaN());
  for (int code = 1; code <= format.greatest + 1; ++code) {
    const double below = format.magnitude(code - 1);
    const auto middle = static_cast<float>((below + format.magnitude(code)) / 2);
    const auto just_above = [](double value) { return std::nextafter(static_cast<float>(value), Limits::infinity()); };
    least[code] = code % 2 == 0 || format.mantissa_bits == 0 ? middle : just_above(middle);
    if (format.mantissa_bits == 0 && exponent_rounding != "nearest") {
      least[code] = exponent_rounding == "up" ? just_above(below) : static_cast<float>(2 * below);
    }
  }
  return least;
}

Value encode_float(Value x, const FloatFormat& format, const Encoding& encoding) {
  const Value least = table(x.builder(), thresholds(format, encoding.exponent_rounding));
  Value code = x.builder().size(0);
  for (int step = format.sign != 0 && format.sign < 0x80 ? format.sign / 2 : 128; step > 0; step /= 2)
    code = where(at_most(take(least, 0, code + step), abs(x)), code + step, code);
  code = where(less(format.greatest, code), scalar_like(code, encoding.saturates ? format.greatest : format.infinity),
               code);
  Value is_negative = binary(MapOp::Or, less(x, 0.0), less(1.0 / x, 0.0));
  if (format.nan == 0x80) is_negative = binary(MapOp::And, is_negative, less(0.0, code));
  return where(is_nan(x), format.nan, where(is_negative, binary(MapOp::Or, code, format.sign), code));
}

}  // namespace

Value convert_type(Value x, DType to, const Encoding& encoding) {
  if (x.dtype() == to) return x;
  if (is_coded(x.dtype())) x = decode(x);
  if (!is_coded(to)) return cast(x, to);
  const std::optional<Range> range = integer_range(to);
  if (range && is_float(x.dtype())) {
    // ONNX leaves a float that does not fit undefined, and its reference and tests give 0.
    x = where(both(less(static_cast<double>(range->low - 1), x), less(x, static_cast<double>(range->high + 1))), x,
              0.0);
  }
  const Value codes = range ? binary(MapOp::And, cast(x, DType::I32), static_cast<double>(range->high - range->low))
                            : encode_float(cast(x, DType::F32), format_of(to), encoding);
  return cast(cast(codes, DType::U8), to);
}

std::optional<Range> integer_range(DType dtype) {
  const bool is_coded_integer = dtype == DType::U4 || dtype == DType::I4 || dtype == DType::U2 || dtype == DType::I2;
  if (!is_coded_integer && (!is_integer(dtype) || size_of(dtype) > 4)) return std::nullopt;
  const int64_t count = int64_t{1} << bits_of(dtype);
  return is_unsigned(dtype) || dtype == DType::U4 || dtype == DType::U2 ? Range{0, count - 1}
                                                                        : Range{-count / 2, (count / 2) - 1};
}

}  // namespace keel::onnx
