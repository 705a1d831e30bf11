// The kernels of ir/expert_product.h.
#pragma once

#include <memory>

#include "backends/cuda/ops/kernel_loader.h"
#include "ir/expert_product.h"
#include "plan/device.h"
#include "plan/operations.h"

namespace keel::cuda {

// The weights have a fixed shape and are not empty. Their rows fill whole vectors, or have blocks of a multiple of 16,
// and of 32 for float4. The bias is F32. x is of a type that the GPU's tensor cores take, and then so are dense
// weights, or else F32. The scales have its type.
std::unique_ptr<Kernel> make_kernel(KernelLoader& loader, const ExpertProduct& form, const operation::Composite& op);

// The scores and the weights have one type, and a fixed width of at most experts::kMostRoutedExperts.
std::unique_ptr<Kernel> make_kernel(KernelLoader& loader, const ExpertRouting& form, const operation::Composite& op);

}  // namespace keel::cuda
