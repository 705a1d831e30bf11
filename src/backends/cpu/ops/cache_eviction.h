// The kernel of CacheEviction; see ir/cached_attention.h.
#pragma once

#include <memory>

#include "backends/cpu/device/device.h"
#include "plan/operations.h"

namespace keel::cpu {

std::unique_ptr<Kernel> make_eviction_kernel(const Machine& machine, const operation::Composite& op);

}  // namespace keel::cpu
