// A norm with groups that first adds a bias for each image and channel, such as a diffusion model's time embedding.
#pragma once

#include <memory>

#include "backends/cuda/ops/kernel_loader.h"
#include "plan/device.h"
#include "plan/operations.h"

namespace keel::cuda {

// The bias[images, columns] has the input's type, and comes before the last of the norm's operands. The sum is not
// rounded. If the columns are a multiple of kGroupNormLanes, so is the stride.
struct BiasedGroupNorm {
  operation::Norm norm;
  Dim bias_stride;
};

std::unique_ptr<Kernel> make_kernel(KernelLoader& loader, const BiasedGroupNorm& op);

}  // namespace keel::cuda
