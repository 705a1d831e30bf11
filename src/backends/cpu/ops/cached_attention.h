// The kernel of ir/cached_attention.h.
#pragma once

#include <memory>

#include "backends/cpu/device/device.h"
#include "ir/cached_attention.h"
#include "plan/operations.h"

namespace keel::cpu {

// The queries, keys, values and bias are dense along their last axis, and the other operands are dense.
std::unique_ptr<Kernel> make_kernel(const Machine& machine, const CachedAttention& form,
                                    const operation::Composite& op);

}  // namespace keel::cpu
