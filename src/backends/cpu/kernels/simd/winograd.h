// Winograd's F(4x4, 3x3), with channels along the vectors.
//
// It interpolates at 0, +-a, +-b and infinity, with a = 1 / sqrt(2) and b = sqrt(2), which rounds less than the usual
// 1 and 2. The weights are transformed just before each use, one row of points at a time: that keeps them at their own
// size in memory, where the transformed ones are four times as large, and serves weights computed at run time too.
#pragma once

#include <numbers>

#include "backends/cpu/kernels/simd/multiply.h"

HWY_BEFORE_NAMESPACE();
namespace keel::cpu::HWY_NAMESPACE {

constexpr float kPointB = std::numbers::sqrt2_v<float>;
constexpr float kPointA = kPointB / 2;

using Line = std::array<Vector, kTileInputs>;

// Point p takes the coefficients of the product of (x - q) over the other finite points q.
HWY_INLINE Line transform_inputs(const Line& d) {
  const Vector even_a = hn::NegMulAdd(splat(2), d[2], d[4]);
  const Vector odd_a = hn::NegMulAdd(splat(2), d[1], d[3]);
  const Vector even_b = hn::NegMulAdd(splat(0.5F), d[2], d[4]);
  const Vector odd_b = hn::NegMulAdd(splat(0.5F), d[1], d[3]);
  return {hn::NegMulAdd(splat(2.5F), d[2], d[0] + d[4]), hn::MulAdd(splat(kPointA), odd_a, even_a),
          hn::NegMulAdd(splat(kPointA), odd_a, even_a),  hn::MulAdd(splat(kPointB), odd_b, even_b),
          hn::NegMulAdd(splat(kPointB), odd_b, even_b),  hn::NegMulAdd(splat(2.5F), d[3], d[1] + d[5])};
}

// The polynomial g0 + g1 x + g2 x^2 at each point.
HWY_INLINE Line transform_weights(Vector g0, Vector g1, Vector g2) {
  const Vector even_a = hn::MulAdd(splat(0.5F), g2, g0);
  const Vector even_b = hn::MulAdd(splat(2), g2, g0);
  return {g0,
          hn::MulAdd(splat(kPointA), g1, even_a),
          hn::NegMulAdd(splat(kPointA), g1, even_a),
          hn::MulAdd(splat(kPointB), g1, even_b),
          hn::NegMulAdd(splat(kPointB), g1, even_b),
          g2};
}

// Output j takes p^j from point p, divided by the product of (p - q): -3/2 at +-a and 6 at +-b.
HWY_INLINE std::array<Vector, kTileOutputs> transform_sums(const Line& m) {
  const Vector even_a = (m[1] + m[2]) * splat(-2.0F / 3);
  const Vector odd_a = (m[1] - m[2]) * splat(-2 * kPointA / 3);
  const Vector even_b = m[3] + m[4];
  const Vector odd_b = m[3] - m[4];
  return {hn::MulAdd(even_b, splat(1.0F / 6), m[0] + even_a), hn::MulAdd(odd_b, splat(kPointB / 6), odd_a),
          hn::MulAdd(even_b, splat(1.0F / 3), even_a * splat(0.5F)),
          hn::MulAdd(odd_b, splat(kPointB / 3), hn::MulAdd(odd_a, splat(0.5F), m[5]))};
}

template <class Element>
HWY_INLINE Line line_of(const Element& element) {
  return {element(0), element(1), element(2), element(3), element(4), element(5)};
}

HWY_INLINE void store_line(const Line& line, float* to, int64_t stride) {
#pragma GCC unroll 6
  for (int64_t i = 0; i < kTileInputs; ++i) store(line[i], to + (i * stride));
}

// Each input counts in one of the four corner points, so those four show a huge one.
inline HWY_FLATTEN bool winograd_input(const std::array<const float*, kTilePoints>& pixels, int64_t channels,
                                       PointArray tile) {
  constexpr float kHuge = 2048;
  auto are_small = hn::SetMask(kFloats, true);
  for_each_vector(channels, [&](int64_t channel, auto access) {
    std::array<Line, kTileInputs> rows;
    for (int64_t y = 0; y < kTileInputs; ++y) {
      rows[y] =
          transform_inputs(line_of([&](int64_t x) { return access.read(pixels[(y * kTileInputs) + x] + channel); }));
    }
    Vector squares = splat(0);
    for (int64_t x = 0; x < kTileInputs; ++x) {
      const Line points = transform_inputs(line_of([&](int64_t y) { return rows[y][x]; }));
      store_line(points, tile.data + (x * tile.point_stride) + channel, kTileInputs * tile.point_stride);
      if (x == 0 || x == kTileInputs - 1)
        squares = hn::MulAdd(points.front(), points.front(), hn::MulAdd(points.back(), points.back(), squares));
    }
    are_small = hn::And(are_small, squares < splat(kHuge * kHuge));
  });
  return !hn::AllTrue(kFloats, are_small);
}

// The six points of row `y`, each as a panel of `count` floats.
inline HWY_NOINLINE HWY_FLATTEN void winograd_weights(const float* taps, int64_t tap_stride, int64_t y, int64_t count,
                                                      float* panels, int64_t panel_stride) {
  const auto transform = [&](const auto& column) {
    for (int64_t i = 0; i < count; i += kLanes) {
      const float* tap = taps + i;
      store_line(transform_weights(column(tap), column(tap + tap_stride), column(tap + (2 * tap_stride))), panels + i,
                 panel_stride);
    }
  };
  const int64_t down = 3 * tap_stride;
  if (y == 0 || y == kTileInputs - 1) {
    transform([row = y == 0 ? 0 : 2 * down](const float* tap) { return load(tap + row); });
    return;
  }
  const Vector point = splat((y < 3 ? kPointA : kPointB) * (y % 2 == 1 ? 1.0F : -1.0F));
  transform([&](const float* tap) {
    return hn::MulAdd(hn::MulAdd(load(tap + (2 * down)), point, load(tap + down)), point, load(tap));
  });
}

// Where one point's product has got to.
struct PointCursor {
  const float* input;
  float* sums;
  uintptr_t ahead;
  int64_t ahead_step;
};

template <size_t RowCount, size_t VectorCount>
HWY_NOINLINE HWY_FLATTEN void winograd_strip(const WinogradProduct& product, const float* line, PointCursor& cursor) {
  // The input is read once, in order, and is too large for the second-level cache.
  constexpr uintptr_t kInputLead = 4096;
  constexpr uintptr_t kInputStep = sizeof(float) * 4 * RowCount;
  std::array<const float*, RowCount> rows;
  for_each_sum<RowCount, 1>(
      [&](int64_t r, int64_t /*v*/) { rows[r] = cursor.input + (r * product.input.tile_stride); });
  float* const output = cursor.sums;
  const auto sum_at = [=](int64_t r, int64_t v) { return output + (r * kPanelColumns) + (v * kLanes); };
  Sums<RowCount, VectorCount> sums;
  if (product.accumulate) {
    for_each_sum<RowCount, VectorCount>([&](int64_t r, int64_t v) { sums[r][v] = load(sum_at(r, v)); });
  } else {
    for_each_sum<RowCount, VectorCount>([&](int64_t r, int64_t v) { sums[r][v] = splat(0); });
  }
  uintptr_t input_ahead = reinterpret_cast<uintptr_t>(cursor.input) + kInputLead;
  uintptr_t ahead = cursor.ahead;
  const int64_t ahead_step = cursor.ahead_step;
  add_products(sums, rows, product.depth, line, [&](int64_t /*k*/) {
    prefetch(input_ahead);
    prefetch(input_ahead + (kInputStep / 2));
    prefetch(ahead);
    input_ahead += kInputStep;
    ahead += ahead_step;
  });
  for_each_sum<RowCount, VectorCount>([&](int64_t r, int64_t v) { store(sums[r][v], sum_at(r, v)); });
  cursor.input += RowCount * product.input.tile_stride;
  cursor.sums += RowCount * kPanelColumns;
  cursor.ahead = ahead;
}

inline void winograd_multiply(const WinogradProduct& product) {
  const int64_t width = panel_width(product.columns);
  const int64_t panel_stride = (product.depth + 1) * width;  // the extra line spreads the panels over the cache's sets
  const int64_t strips = (product.tiles + kStripRows - 1) / kStripRows;
  // Nine taps are fetched in the course of 36 points.
  PointCursor cursor{.ahead = product.prefetch,
                     .ahead_step = std::min<int64_t>(((4 * width) + strips - 1) / strips, 64)};
  for (int64_t point = 0; point < kTilePoints; ++point) {
    if (point % kTileInputs == 0) {
      winograd_weights(product.weights, product.tap_stride, point / kTileInputs, product.depth * width, product.scratch,
                       panel_stride);
    }
    const float* panel = product.scratch + (point % kTileInputs * panel_stride);
    cursor.input = product.input.data + (point * product.input.point_stride);
    cursor.sums = product.sums.data + (point * product.sums.point_stride);
    for (int64_t left = product.tiles; left > 0;) {
      const int64_t rows = next_strip_rows(left);
      with_strip_size(rows, product.columns, [&]<size_t RowCount, size_t VectorCount>() {
        winograd_strip<RowCount, VectorCount>(product, panel, cursor);
      });
      left -= rows;
    }
  }
}

inline HWY_FLATTEN void winograd_output(PointArray sums, const WinogradOutput& shared) {
  const WinogradOutput tile = shared;  // a copy, which no vector store can alias
  const int64_t stride = tile.finish.addend_stride;
  for_each_vector(tile.columns, [&](int64_t column, auto access) {
    std::array<std::array<Vector, kTileOutputs>, kTileInputs> columns;
    for (int64_t x = 0; x < kTileInputs; ++x) {
      const float* top = sums.data + (x * sums.point_stride) + column;
      columns[x] =
          transform_sums(line_of([&](int64_t y) { return load(top + (y * kTileInputs * sums.point_stride)); }));
    }
    for (int64_t y = 0; y < tile.height; ++y) {
      const auto row = transform_sums(line_of([&](int64_t x) { return columns[x][y]; }));
      if (tile.width == kTileOutputs) {
        Sums<kTileOutputs, 1> pixels{{{row[0]}, {row[1]}, {row[2]}, {row[3]}}};
        finish_sums(pixels, tile.finish, y * tile.row_pixels, column, tile.output, stride, access);
        continue;
      }
      for (int64_t x = 0; x < tile.width; ++x) {
        Sums<1, 1> pixel{{{row[x]}}};
        finish_sums(pixel, tile.finish, (y * tile.row_pixels) + x, column, tile.output, stride, access);
      }
    }
  });
  if (!needs_pass(tile.finish.activation)) return;
  for (int64_t y = 0; y < tile.height; ++y) {
    activate(tile.finish.activation, tile.output + (y * tile.row_pixels * stride), tile.width, stride, tile.columns);
  }
}

}  // namespace keel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
