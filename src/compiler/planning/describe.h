// From nodes to the operations that back ends run, and what those cost.
#pragma once

#include "compiler/passes/fuse.h"
#include "plan/operations.h"

namespace keel::compiler {

// For a legalised node that has a kernel of its own, given its first result.
Operation describe(Ref result, const passes::Fusion& fusion);

// Floating-point operations; a multiply-add is two, and any function is one.
Dim count_flops(const Operation& operation);

}  // namespace keel::compiler
