// Any composite of the GPU's, as a CPU kernel that evaluates its body. So a new kind needs nothing of the simulator.
#pragma once

#include <memory>

#include "plan/device.h"
#include "plan/operations.h"

namespace keel::simulator {

std::unique_ptr<Kernel> body_kernel(const operation::Composite& op);

}  // namespace keel::simulator
