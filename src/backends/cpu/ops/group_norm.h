// Group and instance norms of channels-last images.
#pragma once

#include <memory>

#include "backends/cpu/device/device.h"
#include "plan/operations.h"

namespace keel::cpu {

std::unique_ptr<Kernel> make_group_norm_kernel(const Machine& machine, const operation::Norm& op,
                                               const operation::Norm::Grouping& grouping);

}  // namespace keel::cpu
