// Transcendental functions on float32 vectors. The polynomials are minimax fits on the ranges stated.
// NaN gives NaN and infinities give the limit. Errors are relative unless stated; docs/internals/cpu.md lists them too.
#pragma once

#include <numbers>

#include "backends/cpu/kernels/simd/vector.h"

HWY_BEFORE_NAMESPACE();
namespace keel::cpu::HWY_NAMESPACE {

// These give NaN if `b` is NaN, which Highway's Min and Max do only on x86.
#if HWY_ARCH_ARM_A64
HWY_INLINE Vector lesser(Vector a, Vector b) { return Vector(vminq_f32(a.raw, b.raw)); }
HWY_INLINE Vector greater(Vector a, Vector b) { return Vector(vmaxq_f32(a.raw, b.raw)); }
#else
static_assert(HWY_ARCH_X86);
HWY_INLINE Vector lesser(Vector a, Vector b) { return hn::Min(a, b); }
HWY_INLINE Vector greater(Vector a, Vector b) { return hn::Max(a, b); }
#endif

HWY_INLINE Vector clip(Vector x, Vector low, Vector high) { return lesser(high, greater(low, x)); }

// The constant term comes first.
template <class... Higher>
HWY_INLINE Vector polynomial(Vector x, float constant, Higher... higher) {
  if constexpr (sizeof...(higher) == 0) {
    return splat(constant);
  } else {
    return hn::MulAdd(polynomial(x, higher...), x, splat(constant));
  }
}

using Integers = hn::Vec<decltype(kIntegers)>;

// e^x = fraction * 2^exponent
struct SplitExp {
  Vector fraction;
  Integers exponent;
};

HWY_INLINE SplitExp split_exp(Vector x) {
  // Adding 1.5 * 2^23 rounds to an integer and leaves it in the low bits.
  const Vector magic = splat(0x1.8p23F);
  const Vector shifted = hn::MulAdd(x, splat(std::numbers::log2e_v<float>), magic);
  const Vector n = shifted - magic;
  // The first part of ln 2 is short enough for its product with n to be exact. Then |r| <= ln 2 / 2.
  constexpr double kLn2High = 0x1.62ep-1;
  const Vector r = hn::NegMulAdd(n, splat(static_cast<float>(std::numbers::ln2 - kLn2High)),
                                 hn::NegMulAdd(n, splat(static_cast<float>(kLn2High)), x));
  return {polynomial(r, 1.0F, 1.0F, 0.49999994F, 0.166665211F, 0.041668389F, 0.00836873986F, 0.00138145743F),
          hn::BitCast(kIntegers, shifted) - hn::BitCast(kIntegers, magic)};
}

// For exponents in [-126, 127]; -127 gives 0.
HWY_INLINE Vector power_of_two(Integers exponent) {
  return hn::BitCast(kFloats, hn::ShiftLeft<23>(exponent + hn::Set(kIntegers, 127)));
}

// Within 2e-7. Scaling in two steps reaches both the subnormal results and the largest ones.
HWY_INLINE Vector exp(Vector x) {
  const SplitExp split = split_exp(clip(x, splat(-104), splat(89)));
  const Integers half = hn::ShiftRight<1>(split.exponent);
  return split.fraction * power_of_two(half) * power_of_two(split.exponent - half);
}

// exp() for x <= 0, except that results under 1e-38 may be 0.
HWY_INLINE Vector exp_of_negative(Vector x) {
  const SplitExp split = split_exp(greater(splat(-88), x));
  return split.fraction * power_of_two(split.exponent);
}

// Within 4e-7, down to results of 1e-38.
HWY_INLINE Vector sigmoid(Vector x) {
  const Vector small = exp_of_negative(hn::Neg(hn::Abs(x)));
  return hn::IfThenElse(x < splat(0), small, splat(1)) / (splat(1) + small);
}

// Within 4e-7.
HWY_INLINE Vector tanh(Vector x) {
  const Vector size = hn::Abs(x);
  const Vector square = x * x;
  const Vector near =
      hn::MulAdd(size * square,
                 polynomial(square, -0.333332837F, 0.133314908F, -0.0537434779F, 0.0206505191F, -0.00571696507F), size);
  const Vector small = exp_of_negative(size * splat(-2));
  const Vector far = (splat(1) - small) / (splat(1) + small);
  return hn::CopySign(hn::IfThenElse(size < splat(0.625F), near, far), x);
}

// The chance that a standard normal variable exceeds x >= 0, within 1e-7 absolute. It is 0 from 6 on.
HWY_INLINE Vector normal_tail(Vector x) {
  const Vector logarithm =
      polynomial(x, -0.693147123F, -0.797887444F, -0.318280578F, -0.0364453904F, 0.00497941719F, -0.000153605637F,
                 -0.000110594083F, 2.63443144e-05F, -2.65815856e-06F, 1.05677294e-07F);
  const SplitExp split = split_exp(logarithm);
  return hn::IfThenZeroElse(x >= splat(6), split.fraction * power_of_two(split.exponent));
}

// Within 4e-7.
HWY_INLINE Vector erf(Vector x) {
  const Vector size = hn::Abs(x);
  const Vector near = size * polynomial(x * x, 2 * std::numbers::inv_sqrtpi_v<float>, -0.37612626F, 0.112835854F,
                                        -0.026853811F, 0.00518832542F, -0.000801016984F, 7.85377779e-05F);
  const Vector far = hn::NegMulAdd(normal_tail(size * splat(std::numbers::sqrt2_v<float>)), splat(2), splat(1));
  return hn::CopySign(hn::IfThenElse(size < splat(1), near, far), x);
}

// Within 2e-7 times |x|.
HWY_INLINE Vector gelu(Vector x) {
  const Vector tail = normal_tail(hn::Abs(x));
  return x * hn::IfThenElse(x < splat(0), tail, splat(1) - tail);
}

}  // namespace keel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
