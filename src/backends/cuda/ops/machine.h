// What kernels are made for: a GPU, the tier in use on it, and the precision.
#pragma once

#include <string>
#include <vector>

#include "backends/cuda/device/gpu.h"
#include "backends/cuda/device/images.h"
#include "compiler/target.h"

namespace keel::cuda {

std::string to_string(const BuiltTier& built);

struct Machine {
  // When a lower tier is forced, the shared-memory limits are those of the smallest card that it serves.
  GpuProperties gpu;
  // Of the tiers below it, Fma is always in the build, and Mma is when this is Hopper.
  Tier tier = Tier::Fma;
  // Tf32 lets float32 products use tensor cores.
  Precision precision = Precision::Fp32;
  // The architecture that generated code must run on: the GPU's, or the oldest of a lower tier that is forced.
  int oldest_served = 0;
};

// Picks the best of the `built` tiers, or the one that the options force. Fails with DeviceUnavailable if it does not
// run on the GPU or lacks the precision.
Machine choose_machine(GpuProperties gpu, const BackendOptions& options, const std::vector<BuiltTier>& built);

// A typical card of the tier that the options force, or of the best tier.
Machine offline_machine(const BackendOptions& options);

// Whether three products in tf32 are quicker than one in FMA.
bool has_fast_tf32(const Machine& machine);

}  // namespace keel::cuda

template <>
struct std::formatter<keel::cuda::Tier> : keel::FormatsByToString {};
template <>
struct std::formatter<keel::cuda::BuiltTier> : keel::FormatsByToString {};
