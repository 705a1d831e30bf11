// The kernel of ir/forest.h.
#pragma once

#include <memory>

#include "backends/cpu/device/device.h"
#include "compiler/target.h"
#include "ir/forest.h"

namespace keel::cpu {

// All its operands but the samples and the values are packed, and their numbers fit int32.
std::unique_ptr<Kernel> make_forest_kernel(const Machine& machine, const ForestScores& forest,
                                           const operation::Composite& op, PackedOperands packed);

}  // namespace keel::cpu
