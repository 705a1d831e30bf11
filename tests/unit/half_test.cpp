// Every value of the two 16-bit types, and every point at which rounding to them changes.

#include "base/half.h"

#include <gtest/gtest.h>

#include <cmath>

namespace keel::test {
namespace {

template <class Half, int kFractionBits>
void check_every_value() {
  constexpr int kBias = (1 << (14 - kFractionBits)) - 1;
  constexpr int kInfinity = 0x7fff >> kFractionBits << kFractionBits;
  constexpr int kSign = 0x8000;
  // By the definition, which makes kInfinity the power of two after the greatest value.
  const auto value_of = [](int bits) {
    const int exponent = bits >> kFractionBits;
    const int significand = (bits & ((1 << kFractionBits) - 1)) + (exponent > 0 ? 1 << kFractionBits : 0);
    return std::ldexp(significand, std::max(exponent, 1) - kBias - kFractionBits);
  };
  const auto widened = [](int bits) { return static_cast<float>(std::bit_cast<Half>(static_cast<uint16_t>(bits))); };

  for (int bits = 0; bits < kInfinity; ++bits) {
    const auto value = static_cast<float>(value_of(bits));
    const auto tie = static_cast<float>((value_of(bits) + value_of(bits + 1)) / 2);
    ASSERT_EQ(widened(bits), value) << bits;
    ASSERT_EQ(widened(bits | kSign), -value) << bits;
    ASSERT_EQ(Half(value).bits, bits);
    ASSERT_EQ(Half(-value).bits, bits | kSign);
    ASSERT_EQ(Half(std::nextafter(tie, 0.0F)).bits, bits);
    ASSERT_EQ(Half(tie).bits, bits + (bits % 2));
    ASSERT_EQ(Half(std::nextafter(tie, INFINITY)).bits, bits + 1);
  }
  EXPECT_EQ(widened(kInfinity), INFINITY);
  EXPECT_EQ(Half(-INFINITY).bits, kInfinity | kSign);
  EXPECT_EQ(Half(3.4e38F).bits, kInfinity);
  for (int bits = kInfinity + 1; bits < kSign; ++bits) ASSERT_TRUE(std::isnan(widened(bits))) << bits;
  for (const uint32_t nan : {0x7f800001U, 0x7fc00000U, 0x7fffffffU, 0xffffffffU}) {
    EXPECT_TRUE(std::isnan(static_cast<float>(Half(std::bit_cast<float>(nan))))) << nan;
  }
}

TEST(Halves, Float16) { check_every_value<Float16, 10>(); }
TEST(Halves, BFloat16) { check_every_value<BFloat16, 7>(); }

}  // namespace
}  // namespace keel::test
