// The definition of each MapOp and conversion on one element. Every back end must agree with it.
// T is a register type: bool, int32_t, int64_t, uint64_t, float or double.
#pragma once

#include <cmath>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "base/scalar_ops.h"

namespace keel::scalar {

template <class T>
T apply_float(MapOp op, T a, T b) {
  switch (op) {
    case MapOp::Neg: return -a;
    case MapOp::Abs: return std::abs(a);
    case MapOp::Floor: return std::floor(a);
    case MapOp::Ceil: return std::ceil(a);
    case MapOp::RoundEven: return std::nearbyint(a);
    case MapOp::Sqrt: return std::sqrt(a);
    case MapOp::Exp: return std::exp(a);
    case MapOp::Log: return std::log(a);
    case MapOp::Log1p: return std::log1p(a);
    case MapOp::Erf: return std::erf(a);
    case MapOp::Tanh: return std::tanh(a);
    case MapOp::Sigmoid: return 1 / (1 + std::exp(-a));
    case MapOp::Sin: return std::sin(a);
    case MapOp::Cos: return std::cos(a);
    case MapOp::Tan: return std::tan(a);
    case MapOp::Asin: return std::asin(a);
    case MapOp::Acos: return std::acos(a);
    case MapOp::Atan: return std::atan(a);
    case MapOp::Sinh: return std::sinh(a);
    case MapOp::Cosh: return std::cosh(a);
    case MapOp::Asinh: return std::asinh(a);
    case MapOp::Acosh: return std::acosh(a);
    case MapOp::Atanh: return std::atanh(a);
    case MapOp::Add: return a + b;
    case MapOp::Sub: return a - b;
    case MapOp::Mul: return a * b;
    case MapOp::Div: return a / b;
    case MapOp::Rem: return std::fmod(a, b);
    case MapOp::Pow: return std::pow(a, b);
    case MapOp::Min: return a < b || std::isnan(a) ? a : b;
    case MapOp::Max: return a > b || std::isnan(a) ? a : b;
    default: return std::numeric_limits<T>::quiet_NaN();
  }
}

template <class T>
T apply_integer(MapOp op, T a, T b) {
  using Bits = std::make_unsigned_t<T>;  // unsigned arithmetic wraps where signed would be undefined
  const auto x = static_cast<Bits>(a);
  const auto y = static_cast<Bits>(b);
  const bool by_minus_one = std::is_signed_v<T> && b == static_cast<T>(-1);
  switch (op) {
    case MapOp::Neg: return static_cast<T>(0 - x);
    case MapOp::Abs: return a > 0 ? a : static_cast<T>(0 - x);
    case MapOp::Not: return static_cast<T>(~x);
    case MapOp::Add: return static_cast<T>(x + y);
    case MapOp::Sub: return static_cast<T>(x - y);
    case MapOp::Mul: return static_cast<T>(x * y);
    case MapOp::Div:
      if (by_minus_one) return static_cast<T>(0 - x);
      return b == 0 ? 0 : a / b;
    case MapOp::Rem: return b == 0 || by_minus_one ? 0 : a % b;
    case MapOp::Min: return a < b ? a : b;
    case MapOp::Max: return a > b ? a : b;
    case MapOp::And: return static_cast<T>(x & y);
    case MapOp::Or: return static_cast<T>(x | y);
    case MapOp::Xor: return static_cast<T>(x ^ y);
    case MapOp::ShiftLeft: return y < 8 * sizeof(T) ? static_cast<T>(x << y) : 0;
    case MapOp::ShiftRight: return y < 8 * sizeof(T) ? static_cast<T>(x >> y) : 0;
    default: return 0;
  }
}

// Any operation but a comparison or Select; `b` is ignored by those with one operand. Bool has Not, And, Or and Xor.
template <class T>
T apply(MapOp op, T a, T b) {
  if constexpr (std::is_same_v<T, bool>) {
    return (apply_integer<int32_t>(op, a, b) & 1) != 0;
  } else if constexpr (std::is_floating_point_v<T>) {
    return apply_float(op, a, b);
  } else {
    return apply_integer(op, a, b);
  }
}

template <class T>
bool compare(MapOp op, T a, T b) {
  if (op == MapOp::Equal) return a == b;
  return op == MapOp::Less ? a < b : a <= b;
}

// Floating point to integer rounds towards zero and saturates, and NaN gives 0. Integer to integer wraps.
template <class To, class From>
To convert(From value) {
  if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To> && !std::is_same_v<To, bool>) {
    if (std::isnan(value)) return 0;
    if (value <= static_cast<From>(std::numeric_limits<To>::min())) return std::numeric_limits<To>::min();
    if (value >= static_cast<From>(std::numeric_limits<To>::max())) return std::numeric_limits<To>::max();
  }
  return static_cast<To>(value);
}

template <class T>
constexpr T identity(ReduceOp op) {
  using Limits = std::numeric_limits<T>;
  if (op == ReduceOp::Sum || op == ReduceOp::Product) return static_cast<T>(op == ReduceOp::Product);
  if constexpr (Limits::has_infinity) {
    return op == ReduceOp::Min ? Limits::infinity() : -Limits::infinity();
  } else {
    return op == ReduceOp::Min ? Limits::max() : Limits::min();
  }
}

template <class T>
T activate(const Activation& activation, T x) {
  const auto clip = [](T value, T low, T high) { return apply(MapOp::Min, apply(MapOp::Max, value, low), high); };
  switch (activation.kind) {
    case ActivationKind::Clip: return clip(x, activation.alpha, activation.beta);
    case ActivationKind::LeakyRelu: return x < 0 ? activation.alpha * x : x;
    case ActivationKind::Gelu: return x / 2 * (1 + std::erf(x / std::sqrt(T{2})));
    case ActivationKind::GeluTanh:
      return x / 2 * (1 + std::tanh(static_cast<T>(0.7978845608028654 * (x + (0.044715 * x * x * x)))));
    case ActivationKind::Sigmoid: return apply(MapOp::Sigmoid, x, x);
    case ActivationKind::Silu: return x * apply(MapOp::Sigmoid, x, x);
    case ActivationKind::HardSwish: return x * clip((x / 6) + T{0.5}, 0, 1);
    case ActivationKind::Tanh: return std::tanh(x);
    case ActivationKind::None: break;
  }
  return x;
}

}  // namespace keel::scalar
