// The machine's GPUs, apart from any back end that computes on them.
#pragma once

#include <optional>

namespace keel::cuda {

// Leaves the driver unstarted if NVML can answer, since starting it bars the children of a fork from CUDA. It may also
// fail with the reason why there is none.
bool has_gpu();

// At least 1; fails with DeviceUnavailable and the reason otherwise.
int count_gpus();

// Waits for the work queued on a stream of the GPU's primary context, or on all its streams.
void wait_for(int ordinal, std::optional<void*> stream);

}  // namespace keel::cuda
