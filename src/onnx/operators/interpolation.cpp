#include "onnx/operators/interpolation.h"

namespace keel::onnx {

Value cubic_weight(Value distance, double a) {
  const Value near = (distance * (a + 2) - (a + 3)) * distance * distance + 1.0;
  return where(at_most(distance, 1.0), near,
               where(less(distance, 2.0), ((distance * a - 5 * a) * distance + 8 * a) * distance - 4 * a, 0.0));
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
