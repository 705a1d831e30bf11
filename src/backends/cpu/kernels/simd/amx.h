// The integer product on Intel's tile registers, from the same panels as VNNI's.
// Tiles 0 to 3 hold sums of 16 x 16, tiles 4 and 5 rows of input, and tiles 6 and 7 weights.
#pragma once

#include "backends/cpu/kernels/simd/integer_multiply.h"

HWY_BEFORE_NAMESPACE();
namespace keel::cpu::HWY_NAMESPACE::amx {

constexpr int64_t kTileRows = 16;
constexpr int64_t kTileBytes = 64;

struct alignas(64) Configuration {
  uint8_t palette = 1;
  std::array<uint8_t, 15> reserved{};
  std::array<uint16_t, 16> row_bytes{64, 64, 64, 64, 64, 64, 64, 64};
  std::array<uint8_t, 16> rows{16, 16, 16, 16, 16, 16, 16, 16};
};

template <int kTile>
HWY_INLINE void load_tile(const void* from, int64_t stride) {
  asm volatile("tileloadd (%0,%1,1), %%tmm%c2" : : "r"(from), "r"(stride), "i"(kTile) : "memory");
}

// Calls `body.operator()<tile, row, column>()` for each tile of sums.
template <int kRows, int kColumns, class Body>
HWY_INLINE void for_each_tile(const Body& body) {
  body.template operator()<0, 0, 0>();
  if constexpr (kColumns > 1) body.template operator()<1, 0, 1>();
  if constexpr (kRows > 1) body.template operator()<2, 1, 0>();
  if constexpr (kRows > 1 && kColumns > 1) body.template operator()<3, 1, 1>();
}

// Rows past the strip's last are read too, and their sums mean nothing.
template <int kRows, int kColumns>
HWY_NOINLINE HWY_FLATTEN void multiply_tiles(const IntegerStrip& shared, int64_t column, uintptr_t& ahead) {
  const IntegerStrip strip = shared;
  const int64_t panel = column / kPanelColumns * kPanelColumns;
  const int64_t line_bytes = 4 * panel_width(strip.columns - panel);
  const int8_t* line = strip.weights + (panel * strip.depth) + (4 * (column - panel));
  // This covers half a panel, 16 lines at a time.
  const int64_t fetched = std::min<int64_t>(8 * strip.prefetch_step, 8 * kTileBytes);
  for_each_tile<kRows, kColumns>([]<int kTile, int, int>() { asm volatile("tilezero %%tmm%c0" : : "i"(kTile)); });
  for (int64_t k = 0; k < strip.depth; k += kTileBytes, line += kTileRows * line_bytes) {
    for_each_tile<kRows, kColumns>([&]<int kTile, int kRow, int kColumn>() {
      if constexpr (kColumn == 0)
        load_tile<4 + kRow>(strip.input + (kRow * kTileRows * strip.input_stride) + k, strip.input_stride);
      if constexpr (kRow == 0) load_tile<6 + kColumn>(line + (kColumn * kTileBytes), line_bytes);
      asm volatile("tdpbusd %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(kTile), "i"(4 + kRow), "i"(6 + kColumn));
    });
    for (const uintptr_t end = ahead + fetched; ahead < end; ahead += kTileBytes) prefetch(ahead);
  }
  for_each_tile<kRows, kColumns>([&]<int kTile, int kRow, int kColumn>() {
    int32_t* to = strip.sums + (kRow * kTileRows * strip.sums_stride) + column + (kColumn * kLanes);
    asm volatile("tilestored %%tmm%c2, (%0,%1,1)" : : "r"(to), "r"(4 * strip.sums_stride), "i"(kTile) : "memory");
  });
}

inline void multiply(const IntegerStrip& strip) {
  if (strip.rows <= 2) return multiply_integers<Vnni>(strip);
  static constexpr Configuration kConfiguration;
  asm volatile("ldtilecfg %0" : : "m"(kConfiguration));
  uintptr_t ahead = strip.prefetch;
  for (int64_t column = 0; column < strip.columns; column += 2 * kLanes) {
    const bool is_wide = strip.columns - column > kLanes;
    if (strip.rows > kTileRows) {
      (is_wide ? multiply_tiles<2, 2> : multiply_tiles<2, 1>)(strip, column, ahead);
    } else {
      (is_wide ? multiply_tiles<1, 2> : multiply_tiles<1, 1>)(strip, column, ahead);
    }
  }
  // Otherwise every switch of threads would save 8 KB of tiles.
  asm volatile("tilerelease");
}

}  // namespace keel::cpu::HWY_NAMESPACE::amx
HWY_AFTER_NAMESPACE();
