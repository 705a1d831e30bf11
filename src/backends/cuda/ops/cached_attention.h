// The Kernel of ir/cached_attention.h. A few tokens take one launch; a prompt updates the cache and then runs
// attention.
#pragma once

#include <memory>

#include "backends/cuda/ops/kernel_loader.h"
#include "ir/cached_attention.h"
#include "plan/device.h"

namespace keel::cuda {

// The attention of a step's prepared queries over the presents.
operation::Attention attention_within(const CachedAttention& form, const operation::Composite& op);

// q, k, v and the bias may have any strides but along their last axis.
std::unique_ptr<Kernel> make_kernel(KernelLoader& loader, const CachedAttention& form, const operation::Composite& op);

}  // namespace keel::cuda
