// The kernel of CacheEviction; see ir/cached_attention.h.
#pragma once

#include <memory>

#include "backends/cuda/ops/kernel_loader.h"
#include "plan/device.h"
#include "plan/operations.h"

namespace keel::cuda {

// A row of the caches is a multiple of 16 bytes.
std::unique_ptr<Kernel> make_eviction_kernel(KernelLoader& loader, const operation::Composite& op);

}  // namespace keel::cuda
