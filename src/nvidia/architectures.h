// NVIDIA's GPU architectures, and the tiers of kernels that serve them. An architecture is a compute capability times
// ten.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace keel::nvidia {

struct ArchitectureFacts {
  int architecture = 0;
  int first_cuda = 0;          // whose driver knows it, written as in drivers.h; 0 if that is not recorded
  int float32_lanes = 128;     // of a multiprocessor
  bool has_fast_tf32 = false;  // whether it multiplies in tf32 more than three times as fast as with FMA
  bool is_tegra = false;       // the GPU of a Jetson or DRIVE module
};

constexpr auto kArchitectures = std::to_array<ArchitectureFacts>({
    {.architecture = 32, .float32_lanes = 192, .is_tegra = true},
    {.architecture = 37, .float32_lanes = 192},
    {.architecture = 53, .is_tegra = true},
    {.architecture = 60, .float32_lanes = 64},
    {.architecture = 62, .is_tegra = true},
    {.architecture = 70, .first_cuda = 9000, .float32_lanes = 64},
    {.architecture = 72, .first_cuda = 9010, .float32_lanes = 64, .is_tegra = true},
    {.architecture = 75, .first_cuda = 10000, .float32_lanes = 64},
    {.architecture = 80, .first_cuda = 11000, .float32_lanes = 64, .has_fast_tf32 = true},
    {.architecture = 86, .first_cuda = 11010},
    {.architecture = 87, .first_cuda = 11040, .is_tegra = true},
    {.architecture = 88, .is_tegra = true},
    {.architecture = 89, .first_cuda = 11080},
    {.architecture = 90, .first_cuda = 11080, .has_fast_tf32 = true},
    {.architecture = 100, .first_cuda = 12080, .has_fast_tf32 = true},
    {.architecture = 101, .first_cuda = 12080, .has_fast_tf32 = true, .is_tegra = true},
    {.architecture = 103, .first_cuda = 12090, .has_fast_tf32 = true},
    {.architecture = 110, .first_cuda = 13000, .is_tegra = true},  // Thor, which was 101 before CUDA 13
    {.architecture = 120, .first_cuda = 12080},
    {.architecture = 121, .first_cuda = 12090},
});

// An architecture that is not in the table has the defaults.
constexpr ArchitectureFacts architecture_facts(int architecture) {
  const auto* found = std::ranges::find(kArchitectures, architecture, &ArchitectureFacts::architecture);
  return found != kArchitectures.end() ? *found : ArchitectureFacts{architecture};
}

// A cubin also serves the later GPUs of its major version, but NVIDIA makes no such promise to or from a Tegra.
constexpr bool cubin_serves(int cubin, int gpu) {
  return cubin == gpu || (cubin / 10 == gpu / 10 && cubin < gpu && !architecture_facts(cubin).is_tegra &&
                          !architecture_facts(gpu).is_tegra);
}

enum class Tier : std::uint8_t {
  Fma,     // plain arithmetic
  Mma75,   // mma.sync on fp16, without cp.async
  Mma,     // mma.sync on fp16, bf16 and tf32
  Hopper,  // wgmma and TMA
};

struct TierFacts {
  Tier tier;
  std::string_view name;
  int architecture;  // the oldest that runs it
  bool runs_on_later;
  bool has_tensor_cores;
  bool has_tf32;  // and bf16
  // Of the smallest card that it serves.
  int shared_kibibytes_per_block;
  int shared_kibibytes_per_multiprocessor;

  [[nodiscard]] constexpr bool runs_on(int gpu) const {
    return runs_on_later ? gpu >= architecture : gpu == architecture;
  }
};

// In the order of the enumerators. cmake/CudaArchitectures.cmake reads the first four columns.
constexpr auto kTiers = std::to_array<TierFacts>({
    {Tier::Fma, "fma", 61, true, false, false, 48, 96},
    {Tier::Mma75, "mma75", 75, true, true, false, 64, 64},
    {Tier::Mma, "mma", 80, true, true, true, 99, 100},
    {Tier::Hopper, "hopper", 90, false, true, true, 227, 228},
});

constexpr const TierFacts& tier_facts(Tier tier) { return kTiers[static_cast<size_t>(tier)]; }
constexpr std::string_view to_string(Tier tier) { return tier_facts(tier).name; }

// In lower case.
constexpr std::optional<Tier> tier_named(std::string_view name) {
  const auto* found = std::ranges::find(kTiers, name, &TierFacts::name);
  return found != kTiers.end() ? std::optional(found->tier) : std::nullopt;
}

// The lowest tier if none runs on the architecture.
constexpr Tier best_tier(int architecture) {
  Tier best = Tier::Fma;
  for (const TierFacts& each : kTiers) best = each.runs_on(architecture) ? each.tier : best;
  return best;
}

// All the names, with the conjunction before the last.
inline std::string tier_names(std::string_view conjunction) {
  std::string text;
  for (const TierFacts& each : kTiers) {
    if (!text.empty()) text += &each == &kTiers.back() ? " " + std::string(conjunction) + " " : ", ";
    text += each.name;
  }
  return text;
}

}  // namespace keel::nvidia
