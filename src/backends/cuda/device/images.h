// The GPU code inside this build. cmake/CudaKernels.cmake generates the definitions.
#pragma once

#include <string_view>
#include <vector>

#include "nvidia/architectures.h"

namespace keel::cuda {

using nvidia::Tier;

// Architectures are compute capabilities times ten.
struct BuiltTier {
  Tier tier = Tier::Fma;
  std::vector<int> cubins;
  int ptx = 0;  // the virtual architecture of the PTX for other GPUs; 0 for none
};

// One family's fatbin for one tier.
struct Image {
  std::string_view family;
  Tier tier = Tier::Fma;
  const char* fatbin = nullptr;
};

// Lowest tier first.
std::vector<BuiltTier> tiers_in_build();
std::vector<Image> images_in_build();

// How the fatbins are compressed: "none", "speed", "balance" or "size".
std::string_view fatbin_compression();

// The PTX of kernels/math_library.cu, which every build holds.
std::string_view math_library_ptx();

}  // namespace keel::cuda
