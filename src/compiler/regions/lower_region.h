// Turns a fused region into a loop program, by asking for one element of its root and following that request back
// through the graph to the stored values.
#pragma once

#include <vector>

#include "base/function_ref.h"
#include "ir/view.h"
#include "plan/loop_program.h"

namespace keel::compiler {

struct Region {
  loop::Program program;
  std::vector<ValueId> inputs;
  Origins origins;
};

struct RegionSetting {
  const std::vector<bool>& stored;
  DType index_type;
  // The fault code for a CheckIndex node.
  FunctionRef<uint32_t(const Node&)> fault_of;
};

// Writes `root` through `destination`. With `computes_root` the root is computed even though it is stored.
Region lower_region(Ref root, bool computes_root, const Layout& destination, const RegionSetting& setting);

}  // namespace keel::compiler
