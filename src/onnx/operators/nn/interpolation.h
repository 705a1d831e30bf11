// The points around a coordinate on one axis, and their weights.
#pragma once

#include "onnx/import/node_context.h"

namespace keel::onnx {

struct Tap {
  Value positions;  // I64, and not yet brought within the axis
  Value weights;    // absent for nearest
};

// The floating-point type that holds every value of `dtype`, as far as any does.
DType interpolation_type(DType dtype);
// To an integer type, this rounds to the nearest value and saturates.
Value interpolated_as(Value y, DType dtype);

// Keys' kernel, with its coefficient `a`.
Value cubic_weight(Value distance, double a);

// Two points, or four for cubic interpolation.
std::vector<Tap> taps_around(Value coordinates, std::optional<double> cubic_coefficient);

// Where each position lands when an axis of `length` is repeated, or mirrored with the given period.
Value wrapped(Value positions, const Dim& period);
Value mirrored(Value positions, const Dim& length, bool repeats_ends);

}  // namespace keel::onnx
