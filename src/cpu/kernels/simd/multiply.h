// The matrix-product kernel: a strip of rows, read in place and broadcast, times panels of packed weights.
#pragma once

#include "cpu/kernels/simd/finish.h"
#include "cpu/kernels/simd/pack.h"

HWY_BEFORE_NAMESPACE();
namespace keel::cpu::HWY_NAMESPACE {

// Fetches into the second-level cache. The address may lie anywhere, so it is not a pointer.
HWY_INLINE void prefetch(uintptr_t address) { __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2); }

// Adds the outer product of element `k` of the rows and one line of a panel.
template <size_t RowCount, size_t VectorCount, class RowPointers>
HWY_INLINE void add_outer_product(Sums<RowCount, VectorCount>& sums, const RowPointers& rows, int64_t k,
                                  const float* line) {
  for_each_sum<RowCount, VectorCount>(
      [&](int64_t r, int64_t v) { sums[r][v] = hn::MulAdd(splat(rows[r][k]), load(line + (v * kLanes)), sums[r][v]); });
}

// For the last panel of a row that does not end on a whole vector.
inline HWY_NOINLINE void finish_ragged(const Strip& strip, int64_t column, const float* spilled) {
  for (int64_t row = 0; row < strip.rows; ++row) {
    for_each_vector(strip.columns - column, [&](int64_t i, auto access) {
      Sums<1, 1> sum{{{load(spilled + (row * kPanelColumns) + i)}}};
      finish_sums(sum, strip.finish, row, column + i, strip.output, strip.output_stride, access);
    });
  }
}

template <size_t RowCount, size_t VectorCount>
HWY_NOINLINE HWY_FLATTEN void multiply_panel(const Strip& strip, int64_t column) {
  constexpr int64_t kWidth = VectorCount * kLanes;
  const float* line = strip.weights.data + (column * strip.weights.depth) + (strip.first_depth * kWidth);
  uintptr_t ahead = reinterpret_cast<uintptr_t>(line) + strip.prefetch_distance;
  const int64_t ahead_step = strip.prefetch_step;
  Sums<RowCount, VectorCount> sums;
  for_each_sum<RowCount, VectorCount>([&](int64_t r, int64_t v) { sums[r][v] = splat(0); });
  for (const Piece& piece : strip.pieces) {
    const int64_t length = piece.length;
    int64_t k = 0;
    for (; k + 4 <= length; k += 4, line += 4 * kWidth, ahead += ahead_step) {
      prefetch(ahead);
#pragma GCC unroll 4
      for (int64_t step = 0; step < 4; ++step) add_outer_product(sums, piece.rows, k + step, line + (step * kWidth));
    }
    for (; k < length; ++k, line += kWidth) add_outer_product(sums, piece.rows, k, line);
  }
  if (column + kWidth <= strip.columns) {
    finish_sums(sums, strip.finish, 0, column, strip.output, strip.output_stride, Whole{});
  } else {
    std::array<float, RowCount * kPanelColumns> spilled;
    for_each_sum<RowCount, VectorCount>(
        [&](int64_t r, int64_t v) { store(sums[r][v], &spilled[(r * kPanelColumns) + (v * kLanes)]); });
    finish_ragged(strip, column, spilled.data());
  }
}

using PanelFunction = void (*)(const Strip&, int64_t);

template <size_t... Index>
constexpr std::array<PanelFunction, sizeof...(Index)> panel_functions(std::index_sequence<Index...> /*all*/) {
  return {multiply_panel<(Index / kPanelVectors) + 1, (Index % kPanelVectors) + 1>...};
}

inline void multiply(const Strip& strip) {
  static constexpr auto kFunctions = panel_functions(std::make_index_sequence<size_t{kStripRows} * kPanelVectors>());
  for (int64_t column = 0; column < strip.columns; column += kPanelColumns) {
    kFunctions[((strip.rows - 1) * kPanelVectors) + (panel_width(strip.columns - column) / kLanes) - 1](strip, column);
  }
  if (!needs_pass(strip.finish.activation)) return;
  for (int64_t row = 0; row < strip.rows; ++row) {
    activate(strip.finish.activation, strip.output + (row * strip.output_stride), strip.columns);
  }
}

}  // namespace keel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
