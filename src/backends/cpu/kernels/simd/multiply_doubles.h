// Matrix products in float64, from operands as they lie.
#pragma once

#include <array>

#include "backends/cpu/kernels/simd/vector.h"
#include "backends/cpu/kernels/table.h"

HWY_BEFORE_NAMESPACE();
namespace keel::cpu::HWY_NAMESPACE {

constexpr hn::ScalableTag<double> kDoubles;
constexpr int64_t kDoubleLanes = hn::MaxLanes(kDoubles);

// `count` is that of the columns, which fill the vectors unless there is only one.
template <int64_t kRows, int64_t kVectors>
HWY_INLINE void multiply_double_tile(const DoubleProduct& product, int64_t row, int64_t column, int64_t count) {
  const double* a = product.a + (row * product.depth);
  const double* b = product.b + column;
  std::array<hn::Vec<decltype(kDoubles)>, kRows * kVectors> sums;
  sums.fill(hn::Zero(kDoubles));
  for (int64_t k = 0; k < product.depth; ++k, b += product.stride) {
#pragma GCC unroll 16
    for (int64_t i = 0; i < kRows * kVectors; ++i) {
      const auto weights =
          kVectors == 1 ? hn::LoadN(kDoubles, b, count) : hn::LoadU(kDoubles, b + (i % kVectors * kDoubleLanes));
      sums[i] = hn::MulAdd(hn::Set(kDoubles, a[(i / kVectors * product.depth) + k]), weights, sums[i]);
    }
  }
#pragma GCC unroll 16
  for (int64_t i = 0; i < kRows * kVectors; ++i) {
    double* y = product.y + ((row + (i / kVectors)) * product.stride) + column + (i % kVectors * kDoubleLanes);
    kVectors == 1 ? hn::StoreN(sums[i], kDoubles, y, count) : hn::StoreU(sums[i], kDoubles, y);
  }
}

template <int64_t kVectors>
HWY_NOINLINE HWY_FLATTEN void multiply_double_panel(const DoubleProduct& shared, int64_t column, int64_t count) {
  constexpr int64_t kRows = 6;
  const DoubleProduct product = shared;
  int64_t row = 0;
  for (; row + kRows <= product.rows; row += kRows) multiply_double_tile<kRows, kVectors>(product, row, column, count);
  for (; row < product.rows; ++row) multiply_double_tile<1, kVectors>(product, row, column, count);
}

inline void multiply_doubles(const DoubleProduct& product) {
  constexpr int64_t kPanel = 2 * kDoubleLanes;
  int64_t column = 0;
  for (; column + kPanel <= product.columns; column += kPanel) multiply_double_panel<2>(product, column, kPanel);
  for (; column < product.columns; column += kDoubleLanes)
    multiply_double_panel<1>(product, column, product.columns - column);
}

}  // namespace keel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
