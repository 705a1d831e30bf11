// Size arithmetic that reports overflow instead of wrapping.
#pragma once

#include <cstdint>
#include <span>

#include "base/error.h"

namespace keel {

inline int64_t checked_add(int64_t a, int64_t b) {
  int64_t sum = 0;
  if (__builtin_add_overflow(a, b, &sum)) fail(ErrorCode::InvalidArgument, "the size {} + {} overflows 64 bits", a, b);
  return sum;
}

inline int64_t checked_mul(int64_t a, int64_t b) {
  int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product)) {
    fail(ErrorCode::InvalidArgument, "the size {} * {} overflows 64 bits", a, b);
  }
  return product;
}

inline int64_t checked_product(std::span<const int64_t> factors) {
  int64_t product = 1;
  for (const int64_t factor : factors) product = checked_mul(product, factor);
  return product;
}

// For a >= 0 and b > 0.
constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

}  // namespace keel
