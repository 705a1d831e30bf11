// The entry point of the CUDA back end. Only open_backend() opens the driver.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "compiler/target.h"

namespace keel::cuda {

// The kernels that this build holds, as "tier (architectures)".
std::vector<std::string> built_tiers();

// Fails with DeviceUnavailable, naming the first missing link: the driver library, its version, the GPU, or this
// build's kernels for that GPU.
std::unique_ptr<Backend> open_backend(const BackendOptions& options);

// A target that needs no GPU, for dumping graphs and generated code. It cannot finish().
std::unique_ptr<Target> make_offline_target(const BackendOptions& options);

}  // namespace keel::cuda
