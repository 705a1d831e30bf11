// Joins the regions of one shape that read the same values, read each other's results element by element, or compute
// small operands of one larger region, so that one kernel computes them all.
#pragma once

#include <vector>

#include "compiler/passes/fuse.h"

namespace keel::compiler {

struct RegionResult {
  ValueId value = kAbsent;
  View place;  // the value's own buffer, or its part of a concatenation

  [[nodiscard]] bool is_part() const { return place.base != value; }
};

// The results have one shape, apart from axes of size 1.
struct RegionGroup {
  int node = 0;  // it runs in the place of this one
  std::vector<RegionResult> results;
  // The values that the group computes although Fusion::stored has them. Those that it alone reads are no results.
  std::vector<ValueId> roots;
};

// In the order in which they run.
std::vector<RegionGroup> group_regions(const Graph& graph, const passes::Fusion& fusion);

}  // namespace keel::compiler
