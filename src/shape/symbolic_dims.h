// Collects the sizes that something depends on.
#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "shape/dim.h"

namespace keel {

// Appends those of `dims` that are not constant, and that `all` lacks.
inline void add_symbolic(std::vector<Dim>& all, std::span<const Dim> dims) {
  for (const Dim& dim : dims) {
    if (!dim.is_constant() && std::ranges::find(all, dim) == all.end()) all.push_back(dim);
  }
}

}  // namespace keel
