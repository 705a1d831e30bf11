// Matrix products in float64 and in integers of 32 or 64 bits, from operands as they lie.
#pragma once

#include <array>

#include "backends/cpu/kernels/simd/vector.h"
#include "backends/cpu/kernels/table.h"

HWY_BEFORE_NAMESPACE();
namespace keel::cpu::HWY_NAMESPACE {

// `count` is that of the columns, which fill the vectors unless there is only one.
template <class T, int64_t kRows, int64_t kVectors>
HWY_INLINE void multiply_plain_tile(const PlainProduct& product, int64_t row, int64_t column, int64_t count) {
  constexpr hn::ScalableTag<T> kTag;
  constexpr int64_t kWidth = hn::MaxLanes(kTag);
  const T* a = static_cast<const T*>(product.a) + (row * product.depth);
  const T* b = static_cast<const T*>(product.b) + column;
  std::array<hn::Vec<decltype(kTag)>, kRows * kVectors> sums;
  sums.fill(hn::Zero(kTag));
  for (int64_t k = 0; k < product.depth; ++k, b += product.stride) {
#pragma GCC unroll 16
    for (int64_t i = 0; i < kRows * kVectors; ++i) {
      const auto weights = kVectors == 1 ? hn::LoadN(kTag, b, count) : hn::LoadU(kTag, b + (i % kVectors * kWidth));
      sums[i] = hn::MulAdd(hn::Set(kTag, a[(i / kVectors * product.depth) + k]), weights, sums[i]);
    }
  }
#pragma GCC unroll 16
  for (int64_t i = 0; i < kRows * kVectors; ++i) {
    T* y = static_cast<T*>(product.y) + ((row + (i / kVectors)) * product.stride) + column + (i % kVectors * kWidth);
    kVectors == 1 ? hn::StoreN(sums[i], kTag, y, count) : hn::StoreU(sums[i], kTag, y);
  }
}

template <class T, int64_t kVectors>
HWY_NOINLINE HWY_FLATTEN void multiply_plain_panel(const PlainProduct& shared, int64_t column, int64_t count) {
  constexpr int64_t kRows = 6;
  const PlainProduct product = shared;
  int64_t row = 0;
  for (; row + kRows <= product.rows; row += kRows)
    multiply_plain_tile<T, kRows, kVectors>(product, row, column, count);
  for (; row < product.rows; ++row) multiply_plain_tile<T, 1, kVectors>(product, row, column, count);
}

template <class T>
void multiply_plain_as(const PlainProduct& product) {
  constexpr int64_t kWidth = hn::MaxLanes(hn::ScalableTag<T>());
  int64_t column = 0;
  for (; column + (2 * kWidth) <= product.columns; column += 2 * kWidth)
    multiply_plain_panel<T, 2>(product, column, 2 * kWidth);
  for (; column < product.columns; column += kWidth)
    multiply_plain_panel<T, 1>(product, column, product.columns - column);
}

// Integers wrap, so their signs make no difference.
inline void multiply_plain(const PlainProduct& product) {
  if (product.dtype == DType::F64) return multiply_plain_as<double>(product);
  size_of(product.dtype) == 4 ? multiply_plain_as<uint32_t>(product) : multiply_plain_as<uint64_t>(product);
}

}  // namespace keel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
