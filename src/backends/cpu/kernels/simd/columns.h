// The two passes of a norm whose statistics run down the columns of a dense matrix.
#pragma once

#include <algorithm>

#include "backends/cpu/kernels/simd/finish.h"

HWY_BEFORE_NAMESPACE();
namespace keel::cpu::HWY_NAMESPACE {

inline HWY_FLATTEN void column_moments(const float* x, int64_t rows, int64_t columns, float* sums, float* squares) {
  // Few enough rows go together that the processor still fetches each ahead.
  constexpr int64_t kTogether = 8;
  for (int64_t first = 0; first < rows; first += kTogether) {
    const int64_t end = std::min(first + kTogether, rows);
    for_each_vector(columns, [=](int64_t i, auto access) {
      const Vector origin = access.read(x + i);
      Vector sum = first == 0 ? splat(0) : access.read(sums + i);
      Vector square = first == 0 ? splat(0) : access.read(squares + i);
      for (int64_t row = first; row < end; ++row) {
        const Vector difference = access.read(x + (row * columns) + i) - origin;
        sum = sum + difference;
        square = hn::MulAdd(difference, difference, square);
      }
      access.write(sum, sums + i);
      access.write(square, squares + i);
    });
  }
}

inline HWY_FLATTEN void scale_columns(const ColumnScales& shared, const float* x, float* y) {
  constexpr int64_t kBlockElements = 2048;
  const ColumnScales block = shared;
  const int64_t together = std::max<int64_t>(kBlockElements / block.columns, 1);
  for (int64_t first = 0; first < block.rows; first += together) {
    const int64_t end = std::min(first + together, block.rows);
    for (int64_t row = first; row < end; ++row) {
      for_each_vector(block.columns, [&](int64_t i, auto access) {
        Sums<1, 1> value;
        value[0][0] = (access.read(x + (row * block.columns) + i) - access.read(block.centres + i)) *
                      access.read(block.factors + i);
        finish_sums(value, block.finish, row, i, y, block.columns, access);
      });
    }
    if (needs_pass(block.finish.activation))
      activate(block.finish.activation, y + (first * block.columns), end - first, block.columns, block.columns);
  }
}

}  // namespace keel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
