// Which NVIDIA driver the GPU code of a build needs. CUDA versions are written as in CUDA_VERSION: 12040 is 12.4.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "backends/cuda/device/images.h"

namespace keel::cuda {

// Fails with DeviceUnavailable if a driver for the CUDA version `driver` cannot load fatbins that `toolkit` made with
// this compression mode.
void require_driver(int driver, int toolkit, std::string_view compression);

// The message for a driver that refused the PTX that `toolkit` wrote.
std::string why_ptx_is_refused(int driver, int toolkit);

// The part of tiers_in_build() that the driver will load: under CUDA_FORCE_PTX_JIT=1 it ignores every cubin.
std::vector<BuiltTier> loadable_tiers();

}  // namespace keel::cuda
