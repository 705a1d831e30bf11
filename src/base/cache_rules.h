// How far a KV cache is filled and how its rows are coded, as the IR and the kernels of both devices share it. See
// ir/cached_attention.h.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

namespace keel {

// Of one sample. A length that does not fit gives zeros.
struct CacheFilling {
  int before = 0;
  int length = 0;
  int count = 0;  // of the new rows that enter the cache
  bool is_valid = false;
};

// What the sizes of a step allow.
struct CacheLimits {
  int tokens = 0;
  int most_before = 0;
  int most_length = 0;
  bool is_prompt = false;

  // `count` is the sample's query length, or else `tokens`.
  [[nodiscard]] constexpr CacheFilling filling(int last, int count) const {
    if (last < -1 || last >= most_length || count < 0 || count > tokens) return {};
    const int before = is_prompt ? 0 : last + 1 - count;
    const bool fits = before >= 0 && before <= most_before && last < before + count;
    return fits ? CacheFilling{before, last + 1, count, true} : CacheFilling{};
  }
};

// A code stands for itself times a scale.
enum class CacheCoding : std::uint8_t {
  Plain,
  Int8,
  Int4,    // with 8 added, two to a byte, the low half first
  Float8,  // e4m3fn
};

// The nearest code, with ties to even. It saturates, and a scale of 0 counts as 1.
constexpr uint32_t cache_code(CacheCoding coding, float value, float scale) {
  constexpr float kRounder = 0x1.8p23F;  // a sum with it has an integer in its lowest bits
  const auto rounded = [](float x) { return std::bit_cast<uint32_t>(x + kRounder) & 0xffU; };
  const float x = value / (scale == 0 ? 1 : scale);
  const bool is_nan = (std::bit_cast<uint32_t>(x) & 0x7fffffffU) > 0x7f800000U;
  if (coding == CacheCoding::Int8) return rounded(is_nan ? 0 : std::clamp(x, -128.0F, 127.0F));
  if (coding == CacheCoding::Int4) return (rounded(is_nan ? 0 : std::clamp(x, -8.0F, 7.0F)) + 8) & 0xfU;
  const uint32_t sign = (std::bit_cast<uint32_t>(x) >> 24) & 0x80U;
  if (is_nan) return sign | 0x7fU;
  const float magnitude = std::min(sign != 0 ? -x : x, 448.0F);
  if (magnitude < 0x1p-6F) return sign | rounded(magnitude * 0x1p9F);
  const auto bits = std::bit_cast<uint32_t>(magnitude);
  return sign | ((bits - (120U << 23) + 0x7ffffU + ((bits >> 20) & 1U)) >> 20);
}

// What a code stands for, before its scale.
constexpr float cache_number(CacheCoding coding, uint32_t code) {
  if (coding == CacheCoding::Int8) return static_cast<float>(static_cast<int>(code ^ 0x80U) - 128);
  if (coding == CacheCoding::Int4) return static_cast<float>(static_cast<int>(code) - 8);
  const uint32_t rest = code & 0x7fU;
  const float magnitude = rest < 8 ? static_cast<float>(rest) * 0x1p-9F
                                   : std::bit_cast<float>(rest == 0x7fU ? 0x7fc00000U : (rest << 20) + (120U << 23));
  return code == rest ? magnitude : -magnitude;
}

// That one CacheEviction takes.
constexpr int kMostEvictedCaches = 64;

// A sample's step of ir/cached_attention.h's CacheEviction.
struct CacheMove {
  int before = 0;
  int count = 0;
  int dropped = 0;

  // Any numbers give rows within bounds.
  static constexpr CacheMove within(const int* numbers, int capacity, int tokens) {
    const int before = std::clamp(numbers[0], 0, capacity);
    const int count = std::clamp(numbers[1], 0, tokens);
    return {before, count, std::clamp(numbers[2], 0, before + count)};
  }
};

}  // namespace keel
