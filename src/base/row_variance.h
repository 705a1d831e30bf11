// The rule by which kernels and the IR take a row's variance from its sum and its sum of squares.
#pragma once

namespace keel {

// A variance below this share of the squared mean is rounding: of the float32 sums, or of the 16-bit numbers
// themselves.
constexpr float kLeastRelativeVariance = 0x1p-20F;

}  // namespace keel
