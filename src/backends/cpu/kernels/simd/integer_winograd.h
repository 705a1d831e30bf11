// Winograd's F(2x2, 3x3) in whole numbers: the transforms of its input and its sums, and its product of 16-bit values.
#pragma once

#include "backends/cpu/kernels/simd/integer_multiply.h"

HWY_BEFORE_NAMESPACE();
namespace keel::cpu::HWY_NAMESPACE {

// A line is two 16-bit weights for each column.
struct ShortPairs {
  template <size_t RowCount, size_t VectorCount>
  static HWY_INLINE void add_line(IntegerSums<RowCount, VectorCount>& sums, const uint8_t* input, int64_t stride,
                                  int64_t /*depth*/, const int8_t* line) {
    for_each_sum<RowCount, VectorCount>([&](int64_t r, int64_t v) {
      accumulate(sums[r][v], pair_products(splat_word(input + (r * stride)), load_words(line + (v * kVectorBytes))));
    });
  }
};

inline HWY_FLATTEN void transform_byte_tile(const ByteTile& shared) {
  const ByteTile tile = shared;  // a copy, which no store can alias
  const auto transformed = [](const auto& x) { return std::array{x[0] - x[2], x[1] + x[2], x[2] - x[1], x[1] - x[3]}; };
  const auto transform = [&]<class Byte>() {
    for (int64_t i = 0; i < tile.channels; i += 2 * kLanes) {
      std::array<std::array<hn::Vec<decltype(kShorts)>, 4>, 4> columns;
      for_each_sum<4, 1>([&](int64_t x, int64_t /*v*/) {
        for_each_sum<4, 1>([&](int64_t y, int64_t /*v*/) {
          const auto* from = reinterpret_cast<const Byte*>(tile.pixels[(4 * y) + x]) + i;
          columns[x][y] = hn::PromoteTo(kShorts, hn::LoadU(hn::Rebind<Byte, decltype(kShorts)>(), from));
        });
        columns[x] = transformed(columns[x]);
      });
      for_each_sum<4, 1>([&](int64_t y, int64_t /*v*/) {
        const auto row = transformed(std::array{columns[0][y], columns[1][y], columns[2][y], columns[3][y]});
        for_each_sum<4, 1>([&](int64_t x, int64_t /*v*/) {
          hn::StoreU(row[x], kShorts, tile.points + (((4 * y) + x) * tile.point_stride) + i);
        });
      });
    }
  };
  tile.is_signed ? transform.template operator()<int8_t>() : transform.template operator()<uint8_t>();
}

inline HWY_FLATTEN void transform_sum_tiles(const SumTiles& shared) {
  const SumTiles row = shared;
  const auto transformed = [](const auto& x) { return std::array{x[0] + x[1] + x[2], x[1] - x[2] - x[3]}; };
  for (int64_t tile = 0; tile < row.tiles; ++tile) {
    for (int64_t i = 0; i < row.columns; i += kLanes) {
      std::array<std::array<Integers, 2>, 4> halves;
      for_each_sum<4, 1>([&](int64_t y, int64_t /*v*/) {
        std::array<Integers, 4> points;
        for_each_sum<4, 1>([&](int64_t x, int64_t /*v*/) {
          points[x] =
              hn::LoadU(kIntegers, row.points + (((4 * y) + x) * row.point_stride) + (tile * kPanelColumns) + i);
        });
        halves[y] = transformed(points);
      });
      for_each_sum<2, 1>([&](int64_t x, int64_t /*v*/) {
        const auto column = transformed(std::array{halves[0][x], halves[1][x], halves[2][x], halves[3][x]});
        const int64_t pixel = (2 * tile) + x;
        for (int64_t y = 0; y < 2 && pixel < row.width; ++y)
          hn::StoreU(hn::ShiftRight<2>(column[y]), kIntegers,
                     row.sums + (((y * row.width) + pixel) * kPanelColumns) + i);
      });
    }
  }
}

}  // namespace keel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
