// What the plan and the kernels share about the tensor operand of a product's epilogue.
#pragma once

#include <cstdint>

namespace keel {

// The late roles follow the activation.
enum class ResidualRole : std::uint8_t { Addend, LateAddend, LateFactor };

}  // namespace keel
