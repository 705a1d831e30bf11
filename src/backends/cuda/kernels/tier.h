// The generations of GPU kernels. Kernel sources see the one that they are compiled for as KEEL_TIER.
#pragma once

#include <cstdint>

#define KEEL_TIER_FMA 0     // plain arithmetic, sm_61 and later
#define KEEL_TIER_MMA75 1   // mma.sync on fp16 without cp.async, sm_75 and later
#define KEEL_TIER_MMA 2     // mma.sync on fp16, bf16 and tf32, sm_80 and later
#define KEEL_TIER_HOPPER 3  // wgmma and TMA, sm_90a only

namespace keel::cuda {

enum class Tier : std::uint8_t {
  Fma = KEEL_TIER_FMA,
  Mma75 = KEEL_TIER_MMA75,
  Mma = KEEL_TIER_MMA,
  Hopper = KEEL_TIER_HOPPER,
};

}  // namespace keel::cuda
