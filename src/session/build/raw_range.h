// A shape profile's range in the C API's form.
#pragma once

#include <algorithm>

#include "keelrt/build.h"
#include "tuning/profiles.h"

namespace keel::session {

// The result points into `range`.
inline KeelrtShapeRange raw_range(const tuning::ShapeRange& range) {
  KeelrtShapeRange raw{range.input.c_str(), range.profile, static_cast<int32_t>(range.opt.size())};
  std::ranges::copy(range.min, raw.min);
  std::ranges::copy(range.opt, raw.opt);
  std::ranges::copy(range.max, raw.max);
  return raw;
}

}  // namespace keel::session
