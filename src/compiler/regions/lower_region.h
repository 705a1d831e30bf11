// Turns a group of fused regions into a loop program, by asking for one element of each result and following that
// request back through the graph to the stored values.
#pragma once

#include <vector>

#include "base/function_ref.h"
#include "compiler/regions/group_regions.h"
#include "plan/loop_program.h"

namespace keel::compiler {

struct RegionInput {
  ValueId value = kAbsent;
  DType dtype = DType::F32;  // the value's own, or the index type for a constant table of positions

  bool operator==(const RegionInput&) const = default;
};

struct Region {
  loop::Program program;
  std::vector<RegionInput> inputs;
  Origins origins;
};

struct RegionSetting {
  const std::vector<bool>& stored;
  DType index_type;
  // The fault code for a CheckIndex node.
  FunctionRef<uint32_t(const Node&)> fault_of;
};

Region lower_region(const Graph& graph, const RegionGroup& group, const RegionSetting& setting);

}  // namespace keel::compiler
