// The two 16-bit floating-point storage types. Arithmetic on them happens in float.
#pragma once

#include <bit>
#include <cstdint>

namespace keel {

struct Float16 {
  uint16_t bits = 0;

  Float16() = default;

  // Rounds to nearest, ties to even.
  explicit Float16(float value) {
    const auto word = std::bit_cast<uint32_t>(value);
    const uint32_t magnitude = word & 0x7fffffffU;
    // Adding 0.5 leaves the units of a subnormal half, already rounded, in the low bits of the sum.
    const uint32_t subnormal = std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) - 0x3f000000U;
    const uint32_t normal = (magnitude - (112U << 23) + 0xfffU + ((magnitude >> 13) & 1U)) >> 13;
    const uint32_t finite = magnitude < (113U << 23) ? subnormal : normal;
    const uint32_t special = magnitude > 0x7f800000U ? 0x7e00U : 0x7c00U;
    bits = static_cast<uint16_t>(((word >> 16) & 0x8000U) | (magnitude >= (143U << 23) ? special : finite));
  }

  explicit operator float() const {
    const uint32_t shifted = (bits & 0x7fffU) << 13;
    uint32_t magnitude = shifted + (112U << 23);
    if (shifted >= (31U << 23)) magnitude = shifted | 0x7f800000U;
    if (shifted < (1U << 23)) magnitude = std::bit_cast<uint32_t>(static_cast<float>(bits & 0x3ffU) * 0x1p-24F);
    return std::bit_cast<float>(magnitude | ((bits & 0x8000U) << 16));
  }
};

struct BFloat16 {
  uint16_t bits = 0;

  BFloat16() = default;

  // Rounds to nearest, ties to even.
  explicit BFloat16(float value) {
    const auto word = std::bit_cast<uint32_t>(value);
    const bool is_nan = (word & 0x7fffffffU) > 0x7f800000U;
    bits = static_cast<uint16_t>((is_nan ? word | 0x400000U : word + 0x7fffU + ((word >> 16) & 1U)) >> 16);
  }

  explicit operator float() const { return std::bit_cast<float>(static_cast<uint32_t>(bits) << 16); }
};

}  // namespace keel
