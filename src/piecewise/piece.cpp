#include "piecewise/piece.h"

#include <algorithm>

namespace keel::piecewise {

PartPattern PartPattern::of(const Array& array) {
  PartPattern pattern{array.dtype, array.shape, array.constant};
  pattern.widen(array);
  return pattern;
}

void PartPattern::widen(const Array& array) {
  if (!are_same(constant, array.constant)) constant = nullptr;
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    if (array.varying[axis] || sizes[axis] != array.shape[axis]) sizes[axis] = kAnySize;
  }
}

bool PartPattern::fits(const Array& array) const {
  const auto fits_size = [](int64_t wanted, int64_t size) {
    return wanted == size || wanted == kAnySize || (wanted == kAtLeastTwo && size >= 2);
  };
  return dtype == array.dtype && std::ranges::equal(sizes, array.shape, fits_size) &&
         (!constant || are_same(constant, array.constant));
}

}  // namespace keel::piecewise
