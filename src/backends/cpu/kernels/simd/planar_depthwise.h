// Depthwise convolution of planar images, with pixels along the vectors. The rows of a block share each load.
#pragma once

#include <algorithm>

#include "backends/cpu/kernels/simd/finish.h"

HWY_BEFORE_NAMESPACE();
namespace keel::cpu::HWY_NAMESPACE {

// Adds that many rows of taps, from `weights` on.
template <int64_t kTaps>
HWY_INLINE void add_tap_rows(const FilterBand& band, const float* input, const float* weights,
                             Sums<kFilterRows, 1>& sums) {
  for (int64_t x = 0; x < band.across.taps; ++x) {
    std::array<Vector, kTaps> column;
    for_each_sum<kTaps, 1>(
        [&](int64_t tap, int64_t /*v*/) { column[tap] = splat(weights[(tap * band.across.taps) + x]); });
    const float* at = input + x;
#pragma GCC unroll 16
    for (int64_t y = 0; y < kFilterRows + kTaps - 1; ++y) {
      const Vector pixels = load(at);
      for_each_sum<kFilterRows, 1>([&](int64_t r, int64_t /*v*/) {
        if (y >= r && y - r < kTaps) sums[r][0] = hn::MulAdd(pixels, column[y - r], sums[r][0]);
      });
      at += band.row_floats;
      asm("" : "+r"(at));  // or GCC keeps an offset for each row, and spills them
    }
  }
}

HWY_INLINE void pad_band(const FilterBand& band) {
  const Window& across = band.across;
  const int64_t skipped = std::max<int64_t>(-across.pad, 0);  // padding may also crop
  const int64_t count = std::min(across.input, across.reach(across.output) - across.pad) - skipped;
  for (int64_t row = 0; row < band.down.reach(band.rows); ++row) {
    const int64_t y = band.first_row + row - band.down.pad;
    const bool is_inside = y >= 0 && y < band.down.input;
    for_each_vector(count, [&](int64_t i, auto access) {
      store(is_inside ? access.read(band.input + (y * across.input) + skipped + i) : splat(0),
            band.scratch + (row * band.row_floats) + across.pad + skipped + i);
    });
  }
}

// The last block of rows overlaps the one before it.
inline HWY_FLATTEN void filter_plane(const FilterBand& shared) {
  FilterBand band = shared;  // a copy, which no vector store can alias
  pad_band(band);
  std::array<float, kLanes> bias;
  if (band.finish.bias != nullptr) {
    store(splat(*band.finish.bias), bias.data());
    band.finish.bias = bias.data();
  }
  const int64_t width = band.across.output;
  for (int64_t next = 0; next < band.rows; next += kFilterRows) {
    const int64_t row = std::min(next, band.rows - kFilterRows);
    for (int64_t x = 0; x < width; x += kLanes) {
      Sums<kFilterRows, 1> sums;
      for_each_sum<kFilterRows, 1>([&](int64_t r, int64_t /*v*/) { sums[r][0] = splat(0); });
      for (int64_t tap = 0; tap < band.down.taps; tap += 4) {
        const float* input = band.scratch + ((row + tap) * band.row_floats) + x;
        const float* weights = band.weights + (tap * band.across.taps);
        switch (band.down.taps - tap) {
          case 1: add_tap_rows<1>(band, input, weights, sums); break;
          case 2: add_tap_rows<2>(band, input, weights, sums); break;
          case 3: add_tap_rows<3>(band, input, weights, sums); break;
          default: add_tap_rows<4>(band, input, weights, sums);
        }
      }
      for_each_vector(std::min(kLanes, width - x), [&](int64_t /*position*/, auto access) {
        finish_sums(sums, band.finish, row, 0, band.output + x, width, access);
      });
    }
  }
  if (needs_pass(band.finish.activation)) activate(band.finish.activation, band.output, band.rows, width, width);
}

}  // namespace keel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
