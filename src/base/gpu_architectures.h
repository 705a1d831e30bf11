// Which GPUs run which machine code. An architecture is a compute capability times ten.
#pragma once

#include <algorithm>
#include <array>

namespace keel {

// The GPUs of Jetson and DRIVE modules, from the K1 to Thor, which CUDA 13 renumbered.
constexpr bool is_tegra(int architecture) {
  constexpr std::array kTegras{32, 53, 62, 72, 87, 88, 101, 110};
  return std::ranges::find(kTegras, architecture) != kTegras.end();
}

// A cubin also serves the later GPUs of its major version, but NVIDIA makes no such promise to or from a Tegra.
constexpr bool cubin_serves(int cubin, int gpu) {
  return cubin == gpu || (cubin / 10 == gpu / 10 && cubin < gpu && !is_tegra(cubin) && !is_tegra(gpu));
}

}  // namespace keel
