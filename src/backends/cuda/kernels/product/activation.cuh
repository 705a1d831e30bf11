// The epilogue's activations, as base/scalar_math.h defines them. Results that are stored in 16 bits use cheaper
// forms, whose error stays well under the rounding that follows.
#pragma once

#include "backends/cuda/kernels/product/elements.cuh"
#include "base/scalar_ops.h"

namespace keel::cuda::product {

// NaN stays NaN.
KEEL_DEVICE float at_least(float x, float low) {
#if __CUDA_ARCH__ >= 800
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(low));
  return x;
#else
  return x < low ? low : x;
#endif
}

KEEL_DEVICE float at_most(float x, float high) { return -at_least(-x, -high); }

template <bool kExact>
KEEL_DEVICE float sigmoid(float x) {
  if constexpr (kExact) return __fdividef(1, 1 + expf(-x));
  return __fdividef(1, 1 + fast_exp2(-1.44269504F * x));
}

// gelu(x) = max(x, 0) - |x| * Q(|x|), for the normal tail Q. The polynomial is a minimax fit of log2 Q that keeps the
// result within 1e-5.
template <bool kExact>
KEEL_DEVICE float gelu(float x) {
  if constexpr (kExact) return 0.5F * x * (1 + erff(0.707106781F * x));
  const float a = fminf(fabsf(x), 5.5F);
  const float log_tail = (((0.00412858309F * a - 0.045543994F) * a - 0.465308362F) * a - 1.14926803F) * a - 1.0000797F;
  return fmaf(-a, fast_exp2(log_tail), at_least(x, 0));
}

template <int kCount, class Function>
KEEL_DEVICE void transform(float (&values)[kCount], Function function) {
#pragma unroll
  for (float& value : values) value = function(value);
}

// T is the type that the values will be stored in.
template <class T, int kCount>
KEEL_DEVICE void activate(const Activation& activation, float (&values)[kCount]) {
  constexpr bool kExact = sizeof(T) == 4;
  const ActivationKind kind = activation.kind;
  const float alpha = activation.alpha;
  const float beta = activation.beta;
  if (kind == ActivationKind::None) return;
  if (kind == ActivationKind::Clip) {
    transform(values, [=](float x) { return at_most(at_least(x, alpha), beta); });
  } else if (kind == ActivationKind::Gelu) {
    transform(values, [](float x) { return gelu<kExact>(x); });
  } else if (kind == ActivationKind::LeakyRelu) {
    transform(values, [=](float x) { return x < 0 ? alpha * x : x; });
  } else if (kind == ActivationKind::HardSwish) {
    transform(values, [](float x) { return x * __saturatef(fmaf(x, 1.0F / 6, 0.5F)); });
  } else if (kind == ActivationKind::Tanh) {
    transform(values, [](float x) { return tanhf(x); });
  } else if (kind == ActivationKind::GeluTanh) {
    transform(values, [](float x) { return x * sigmoid<kExact>(x * fmaf(0.0713548163F * x, x, 1.59576912F)); });
  } else {
    const bool gated = kind == ActivationKind::Silu;
    transform(values, [=](float x) { return (gated ? x : 1) * sigmoid<kExact>(x); });
  }
}

// Testing for a late residual costs Hopper's kernels up to 2%, so they are also compiled without that form.
#ifdef KEEL_NO_LATE_RESIDUALS
constexpr bool kHasLateResiduals = false;
#else
constexpr bool kHasLateResiduals = true;
#endif

// Whether the residual meets the values after their activation. Products of bytes have no such form.
template <class T>
KEEL_DEVICE bool has_late_residual(const Output& output) {
  return kHasLateResiduals && sizeof(T) > 1 && output.role != ResidualRole::Addend;
}

KEEL_DEVICE float with_late_residual(const Output& output, float value, float residual) {
  return output.role == ResidualRole::LateFactor ? value * residual : value + residual;
}

}  // namespace keel::cuda::product
