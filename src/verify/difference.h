// How far one tensor is from another, and how far it may be.
#pragma once

#include <string>

#include "base/tensor.h"

namespace keel::verify {

constexpr double kGreatestFloat16 = 65504;

// For floats the relative L2 error, and for other types the share of elements that differ. Infinite if the shapes
// differ, or if only one of two elements is a number. With `requantised`, 8-bit elements may differ by one step.
double error_of(const Tensor& got, const Tensor& wanted, bool requantised = false);

// "differs from the reference by ...", to follow the name of a value.
std::string difference_text(const Tensor& got, const Tensor& wanted, double error, double limit);

// The greatest magnitude among the numbers of `wanted` that are infinite or NaN in `got`; 0 if there is none.
double greatest_lost(const Tensor& got, const Tensor& wanted);

// The coarser of a precision and that in which a type is stored.
Precision coarser(Precision precision, DType dtype);

// The error that a whole model's output may have.
double default_tolerance(Precision precision);

}  // namespace keel::verify
