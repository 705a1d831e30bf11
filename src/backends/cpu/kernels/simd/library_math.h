// The functions that come from Highway's library. Each has a range of ordinary arguments; the rare elements
// outside it are computed again by scalar_math.h.
#pragma once

#include <algorithm>

#include "backends/cpu/kernels/simd/elements.h"
#include "base/scalar_math.h"
// After highway.h.
#include <hwy/contrib/math/math-inl.h>

HWY_BEFORE_NAMESPACE();
namespace keel::cpu::HWY_NAMESPACE {

using Doubles = hn::ScalableTag<double>;
constexpr Doubles kDoubles;

template <class Tag>
struct Approximation {
  hn::Vec<Tag> value;
  hn::Mask<Tag> is_valid;
};

template <class V>
HWY_INLINE auto is_within(V x, hn::TFromV<V> low, hn::TFromV<V> high) {
  return hn::And(x >= hn::Set(hn::DFromV<V>(), low), x <= hn::Set(hn::DFromV<V>(), high));
}

// In float64, since the error of the logarithm is multiplied by the exponent.
HWY_INLINE Approximation<Floats> power(Vector x, Vector y) {
  constexpr hn::Half<Floats> kHalf;
  const auto half = [&](auto base, auto exponent) {
    const auto logarithm = hn::PromoteTo(kDoubles, exponent) * hn::Log(kDoubles, hn::PromoteTo(kDoubles, base));
    return hn::DemoteTo(kHalf,
                        hn::Exp(kDoubles, hn::Clamp(logarithm, hn::Set(kDoubles, -200), hn::Set(kDoubles, 200))));
  };
  const Vector size = hn::Abs(x);
  const Vector value = hn::Combine(kFloats, half(hn::UpperHalf(kHalf, size), hn::UpperHalf(kHalf, y)),
                                   half(hn::LowerHalf(kHalf, size), hn::LowerHalf(kHalf, y)));
  const auto is_whole = [](Vector v) { return hn::Floor(v) == v; };
  const auto is_ordinary = hn::And(is_within(size, 1e-37F, 1e38F), is_within(y, -1e6F, 1e6F));
  return {hn::IfThenElse(is_whole(y * splat(0.5F)), value, hn::CopySign(value, x)),
          hn::And(is_ordinary, hn::Or(x > splat(0), is_whole(y)))};
}

template <MapOp Op>
HWY_INLINE Approximation<Floats> approximate(Vector x, Vector y) {
  // Without fused multiply-adds the angle is reduced less exactly.
  constexpr float kWidestAngle = HWY_NATIVE_FMA ? 39000 : 1000;
  if constexpr (Op == MapOp::Log) return {hn::Log(kFloats, x), is_within(x, 1e-37F, 1e38F)};
  if constexpr (Op == MapOp::Log1p) return {hn::Log1p(kFloats, x), is_within(x, 0, 1e38F)};
  if constexpr (Op == MapOp::Sin) return {hn::Sin(kFloats, x), is_within(x, -kWidestAngle, kWidestAngle)};
  if constexpr (Op == MapOp::Cos) return {hn::Cos(kFloats, x), is_within(x, -kWidestAngle, kWidestAngle)};
  if constexpr (Op == MapOp::Atan) return {hn::Atan(kFloats, x), is_within(x, -1e37F, 1e37F)};
  if constexpr (Op == MapOp::Pow) return power(x, y);
}

template <MapOp Op>
HWY_INLINE Approximation<Doubles> approximate(hn::Vec<Doubles> x, hn::Vec<Doubles> /*y*/) {
  if constexpr (Op == MapOp::Exp) return {hn::Exp(kDoubles, x), is_within(x, -700, 700)};
  if constexpr (Op == MapOp::Log) return {hn::Log(kDoubles, x), is_within(x, 1e-300, 1e300)};
}

template <class T, MapOp Op>
HWY_FLATTEN void map_by_library(const Tile& shared) {
  constexpr hn::ScalableTag<T> kTag;
  constexpr int64_t kWidth = hn::MaxLanes(kTag);
  const Tile tile = shared;  // a copy, which no vector store can alias
  const bool a_is_uniform = tile.inputs[0].uniform;
  const bool b_is_uniform = tile.inputs[1].uniform;
  for (int64_t row = 0; row < tile.rows; ++row) {
    const T* a = tile.inputs[0].row<T>(row);
    const T* b = tile.inputs[1].row<T>(row);
    T* y = tile.output.row<T>(row);
    for (int64_t i = 0; i < tile.columns; i += kWidth) {
      const int64_t count = std::min(kWidth, tile.columns - i);
      const auto read = [&](const T* x) {
        return count == kWidth ? hn::LoadU(kTag, x + i) : hn::LoadN(kTag, x + i, count);
      };
      const auto [value, is_valid] =
          approximate<Op>(a_is_uniform ? hn::Set(kTag, *a) : read(a), b_is_uniform ? hn::Set(kTag, *b) : read(b));
      count == kWidth ? hn::StoreU(value, kTag, y + i) : hn::StoreN(value, kTag, y + i, count);
      const uint64_t rare = hn::BitsFromMask(kTag, hn::AndNot(is_valid, hn::FirstN(kTag, count)));
      for (uint64_t left = rare; left != 0; left &= left - 1) {
        const int64_t at = i + static_cast<int64_t>(hwy::Num0BitsBelowLS1Bit_Nonzero64(left));
        y[at] = scalar::apply(Op, a[a_is_uniform ? 0 : at], b[b_is_uniform ? 0 : at]);
      }
    }
  }
}

inline TileFunction library_function(MapOp op) {
  switch (op) {
    case MapOp::Log: return map_by_library<float, MapOp::Log>;
    case MapOp::Log1p: return map_by_library<float, MapOp::Log1p>;
    case MapOp::Sin: return map_by_library<float, MapOp::Sin>;
    case MapOp::Cos: return map_by_library<float, MapOp::Cos>;
    case MapOp::Atan: return map_by_library<float, MapOp::Atan>;
    case MapOp::Pow: return map_by_library<float, MapOp::Pow>;
    default: return map_any<float>;
  }
}

}  // namespace keel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
