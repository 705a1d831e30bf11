#include "onnx/operators/nn/interpolation.h"

#include <cmath>

namespace keel::onnx {

DType interpolation_type(DType dtype) { return size_of(dtype) >= 4 && dtype != DType::F32 ? DType::F64 : DType::F32; }

Value interpolated_as(Value y, DType dtype) {
  if (!is_integer(dtype) || !is_float(y.dtype())) return cast(y, dtype);
  const double count = std::ldexp(1, static_cast<int>(bits_of(dtype)));
  const double least = is_unsigned(dtype) ? 0 : -count / 2;
  return cast(clip(map(MapOp::RoundEven, {y}), least, least + count - 1), dtype);
}

// In factors, so that it is exactly 0 at the distances 1 and 2.
Value cubic_weight(Value distance, double a) {
  const Value beyond = minimum(distance, 2.0) - 2.0;
  return (distance - 1.0) *
         where(at_most(distance, 1.0), (distance * (a + 2) - 1.0) * distance - 1.0, beyond * beyond * a);
}

std::vector<Tap> taps_around(Value coordinates, std::optional<double> cubic_coefficient) {
  std::vector<Tap> taps;
  for (int offset = cubic_coefficient ? -1 : 0; offset <= (cubic_coefficient ? 2 : 1); ++offset) {
    const Value point = floor(coordinates) + offset;
    const Value distance = abs(coordinates - point);
    taps.push_back(
        {cast(point, DType::I64), cubic_coefficient ? cubic_weight(distance, *cubic_coefficient) : 1.0 - distance});
  }
  return taps;
}

Value wrapped(Value positions, const Dim& period) {
  const Value size = positions.builder().size(max(period, 1));
  return binary(MapOp::Rem, binary(MapOp::Rem, positions, size) + size, size);
}

Value mirrored(Value positions, const Dim& length, bool repeats_ends) {
  const Value phase = wrapped(positions, repeats_ends ? 2 * length : 2 * length - 2);
  return minimum(phase, positions.builder().size(repeats_ends ? 2 * length - 1 : 2 * length - 2) - phase);
}

}  // namespace keel::onnx
