// The GPU's Device.
#pragma once

#include <memory>

#include "backends/cuda/device/gpu.h"
#include "plan/device.h"

namespace keel::cuda {

std::shared_ptr<Device> make_device(Gpu& gpu, Tier tier, DeviceInfo info);

}  // namespace keel::cuda
