// The matrix-product kernel: a strip of rows, read in place and broadcast, times panels of packed weights.
#pragma once

#include "backends/cpu/kernels/simd/finish.h"
#include "backends/cpu/kernels/simd/pack.h"

HWY_BEFORE_NAMESPACE();
namespace keel::cpu::HWY_NAMESPACE {

// Fetches into the second-level cache. The address may lie anywhere, so it is not a pointer.
HWY_INLINE void prefetch(uintptr_t address) { __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2); }

// Adds `length` elements of the rows times as many lines of a panel, and calls `fetch(k)` before every four.
template <size_t RowCount, size_t VectorCount, class RowPointers, class Fetch>
HWY_INLINE void add_products(Sums<RowCount, VectorCount>& sums, const RowPointers& rows, int64_t length,
                             const float*& line, const Fetch& fetch) {
  const auto add_line = [&](int64_t k) {
    for_each_sum<RowCount, VectorCount>([&](int64_t r, int64_t v) {
      sums[r][v] = hn::MulAdd(splat(rows[r][k]), load(line + (v * kLanes)), sums[r][v]);
    });
    line += VectorCount * kLanes;
  };
  int64_t k = 0;
  for (; k + 4 <= length; k += 4) {
    fetch(k);
#pragma GCC unroll 4
    for (int64_t step = 0; step < 4; ++step) add_line(k + step);
  }
  for (; k < length; ++k) add_line(k);
}

// The part of the next strip that lies below this one.
template <size_t RowCount, size_t VectorCount>
HWY_INLINE void prefetch_outputs(const float* first, int64_t stride) {
  constexpr size_t kLines = ((VectorCount * kLanes * sizeof(float)) + 63) / 64;
  for_each_sum<RowCount, kLines>([=](int64_t row, int64_t line) {
    prefetch(reinterpret_cast<uintptr_t>(first) + ((RowCount + row) * stride * sizeof(float)) + (line * 64));
  });
}

// For the last panel of a row that does not end on a whole vector.
inline HWY_NOINLINE void finish_ragged(const Strip& strip, int64_t first_row, int64_t column, const float* spilled) {
  for (int64_t row = 0; row < strip.rows; ++row) {
    for_each_vector(strip.columns - column, [&](int64_t i, auto access) {
      Sums<1, 1> sum{{{load(spilled + (row * kPanelColumns) + i)}}};
      finish_sums(sum, strip.finish, first_row + row, column + i, strip.output, strip.output_stride, access);
    });
  }
}

template <size_t RowCount, size_t VectorCount>
HWY_INLINE void finish_panel(Sums<RowCount, VectorCount>& sums, const Strip& strip, int64_t row, int64_t column) {
  const int64_t in_last_vector = std::min(strip.columns - column - (int64_t{VectorCount - 1} * kLanes), kLanes);
  if constexpr (kHasMasks) {
    finish_sums(sums, strip.finish, row, column, strip.output, strip.output_stride, Partial{in_last_vector});
  } else if (in_last_vector == kLanes) {
    finish_sums(sums, strip.finish, row, column, strip.output, strip.output_stride, Whole{});
  } else {
    std::array<float, RowCount * kPanelColumns> spilled;
    for_each_sum<RowCount, VectorCount>(
        [&](int64_t r, int64_t v) { store(sums[r][v], &spilled[(r * kPanelColumns) + (v * kLanes)]); });
    finish_ragged(strip, row, column, spilled.data());
  }
}

template <size_t RowCount, size_t VectorCount>
HWY_NOINLINE HWY_FLATTEN void multiply_panel(const Strip& strip, int64_t column) {
  const float* const panel =
      strip.weights.data + (column * strip.weights.depth) + (strip.first_depth * VectorCount * kLanes);
  uintptr_t ahead = reinterpret_cast<uintptr_t>(panel) + strip.prefetch_distance;
  const int64_t ahead_step = strip.prefetch_step;
  // Each panel fetches two rows of the next strip's input.
  const size_t fetched_row = 2 * (static_cast<size_t>(column) / kPanelColumns) % RowCount;
  for (int64_t repeat = 0; repeat < strip.repeats; ++repeat) {
    const int64_t row = repeat * RowCount;
    const int64_t shift = repeat * strip.input_step;
    const float* line = panel;
    Sums<RowCount, VectorCount> sums;
    for_each_sum<RowCount, VectorCount>([&](int64_t r, int64_t v) { sums[r][v] = splat(0); });
    prefetch_outputs<RowCount, VectorCount>(strip.output + (row * strip.output_stride) + column, strip.output_stride);
    if (const float* addend = strip.finish.addend)
      prefetch_outputs<RowCount, VectorCount>(addend + (row * strip.finish.addend_stride) + column,
                                              strip.finish.addend_stride);
    for (const Piece& piece : strip.pieces) {
      std::array<const float*, RowCount> rows;
      for_each_sum<RowCount, 1>([&](int64_t r, int64_t /*v*/) { rows[r] = piece.rows[r] + shift; });
      const auto below = [&](size_t r) {
        return reinterpret_cast<uintptr_t>(piece.rows[r] + shift) + strip.next_input_bytes;
      };
      const uintptr_t first = below(fetched_row);
      const uintptr_t second = below((fetched_row + 1) % RowCount);
      add_products(sums, rows, piece.length, line, [&](int64_t k) {
        prefetch(first + (k * sizeof(float)));
        prefetch(second + (k * sizeof(float)));
        prefetch(ahead);
        ahead += ahead_step;
      });
    }
    finish_panel(sums, strip, row, column);
  }
}

// Calls `body.operator()<rows, vectors>()` for a strip of `rows` and the panel that holds the next of `columns_left`.
template <size_t RowCount = kStripRows, size_t VectorCount = kPanelVectors, class Body>
HWY_INLINE void with_strip_size(int64_t rows, int64_t columns_left, const Body& body) {
  if constexpr (RowCount > 1) {
    if (rows < int64_t{RowCount}) return with_strip_size<RowCount - 1, VectorCount>(rows, columns_left, body);
  }
  if constexpr (VectorCount > 1) {
    if (columns_left <= int64_t{VectorCount - 1} * kLanes) {
      return with_strip_size<RowCount, VectorCount - 1>(RowCount, columns_left, body);
    }
  }
  body.template operator()<RowCount, VectorCount>();
}

// One row is bound by reading the weights, and several streams of them arrive faster than one. Each is fetched a little
// ahead, unless it is still in the caches, since no other strip will want the next block.
template <bool kPrefetches>
HWY_NOINLINE HWY_FLATTEN void multiply_row(const Strip& strip, int64_t column) {
  constexpr int64_t kAhead = 512;
  const int64_t panel_step = kPanelColumns * strip.weights.depth;
  const float* line = strip.weights.data + (column * strip.weights.depth) + (strip.first_depth * kPanelColumns);
  Sums<1, kRowVectors> sums;
  for_each_sum<1, kRowVectors>([&](int64_t r, int64_t v) { sums[r][v] = splat(0); });
  for (const Piece& piece : strip.pieces) {
    const float* const end = piece.rows[0] + piece.length;
    for (const float* x = piece.rows[0]; x < end; ++x, line += kPanelColumns) {
      for_each_sum<1, kRowVectors>([&](int64_t r, int64_t v) {
        const float* weights = line + (v / kPanelVectors * panel_step) + (v % kPanelVectors * kLanes);
        if (kPrefetches && v % kPanelVectors * kLanes % 16 == 0)
          __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(weights) + kAhead));
        sums[r][v] = hn::MulAdd(splat(*x), load(weights), sums[r][v]);
      });
    }
  }
  finish_sums(sums, strip.finish, 0, column, strip.output, strip.output_stride, Whole{});
}

inline void multiply(const Strip& strip) {
  constexpr int64_t kRowColumns = kRowVectors * kLanes;
  int64_t column = 0;
  for (; strip.rows == 1 && column + kRowColumns <= strip.columns; column += kRowColumns)
    strip.are_weights_cached ? multiply_row<false>(strip, column) : multiply_row<true>(strip, column);
  for (; column < strip.columns; column += kPanelColumns) {
    with_strip_size(strip.rows, strip.columns - column, [&]<size_t RowCount, size_t VectorCount>() {
      multiply_panel<RowCount, VectorCount>(strip, column);
    });
  }
  if (needs_pass(strip.finish.activation)) {
    activate(strip.finish.activation, strip.output, strip.rows * strip.repeats, strip.output_stride, strip.columns);
  }
}

}  // namespace keel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
