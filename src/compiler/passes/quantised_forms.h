// Quantising and dequantising, as the importer spells them. Each function yields nothing if its pattern is not there.
#pragma once

#include <optional>

#include "ir/builder.h"

namespace keel::passes {

// A value on one side of a conversion to or from a constant grid.
struct OnGrid {
  Ref value;
  Grid grid;
};

// The reals that `elements` quantises.
std::optional<OnGrid> as_quantised(Ref elements);
// The elements that `reals` dequantises.
std::optional<OnGrid> as_dequantised(Ref reals);

// (elements - zero_point) * scale, where each parameter is absent, a scalar, or a vector along the first axis.
struct Affine {
  Value elements;  // U8 or I8
  Value zero_point;
  Value scale;
};

// Looks through views, which it applies to the elements instead.
std::optional<Affine> as_affine(Value x);

// Whether the zero point is known to lie in the range of the elements' type.
bool zero_point_fits(const Affine& x);

}  // namespace keel::passes
