// Pooling, one axis after the other: the rows under each output row are combined, and then the taps along that row.
#pragma once

#include <algorithm>

#include "backends/cpu/kernels/simd/maps.h"

HWY_BEFORE_NAMESPACE();
namespace keel::cpu::HWY_NAMESPACE {

template <MapOp Op>
HWY_INLINE void pool_down(const PoolBand& band, int64_t row, Vector identity, float* to) {
  const int64_t length = band.across.input * band.channels;
  const auto [first, taps] = band.down.taps_inside(row);
  const int64_t top = (row * band.down.stride) - band.down.pad + (first * band.down.dilation);
  const int64_t step = band.down.dilation * length;
  // Only what lands within the padded row is needed, since padding may also crop.
  const int64_t skipped = std::clamp<int64_t>(-band.across.pad * band.channels, 0, length);
  const int64_t start = (band.across.pad * band.channels) + skipped;
  const int64_t count = std::clamp<int64_t>(band.row_floats - start, 0, length - skipped);
  // The commonest window is written out, since a loop over its taps costs more than they do.
  if (band.planes == 1 && taps == 3) {
    const float* from = band.input + (top * length) + skipped;
    for_each_vector(count, [&](int64_t i, auto access) {
      const Vector two = apply_binary<Op>(access.read(from + i + step), access.read(from + i));
      access.write(apply_binary<Op>(access.read(from + i + (2 * step)), two), to + start + i);
    });
    return;
  }
  for_each_vector(count, [&](int64_t i, auto access) {
    Vector result = identity;
    for (int64_t plane = 0, at = (top * length) + skipped + i; plane < band.planes; ++plane, at += band.plane_step) {
      for (int64_t tap = 0; tap < taps; ++tap)
        result = apply_binary<Op>(access.read(band.input + at + (tap * step)), result);
    }
    access.write(result, to + start + i);
  });
}

// It reads whole vectors, which may end past the row.
template <MapOp Op>
HWY_INLINE void pool_across(const PoolBand& band, const float* row, float* to) {
  const Window& window = band.across;
  const int64_t step = window.dilation * band.channels;
  const auto write = [&](int64_t count, float* output, const auto& read) {
    if (window.taps == 3) {
      return for_each_vector(count, [&](int64_t i, auto access) {
        access.write(apply_binary<Op>(read(i, 2 * step), apply_binary<Op>(read(i, step), read(i, 0))), output + i);
      });
    }
    for_each_vector(count, [&](int64_t i, auto access) {
      Vector result = read(i, 0);
      for (int64_t tap = 1; tap < window.taps; ++tap) result = apply_binary<Op>(read(i, tap * step), result);
      access.write(result, output + i);
    });
  };
  if (window.stride == 1) {
    write(window.output * band.channels, to, [=](int64_t i, int64_t at) { return load(row + i + at); });
  } else if (band.channels > 1) {
    for (int64_t x = 0; x < window.output; ++x, row += window.stride * band.channels)
      write(band.channels, to + (x * band.channels), [=](int64_t i, int64_t at) { return load(row + i + at); });
  } else if (window.stride == 2) {
    write(window.output, to, [=](int64_t i, int64_t at) {
      return hn::ConcatEven(kFloats, load(row + (2 * i) + at + kLanes), load(row + (2 * i) + at));
    });
  } else {
    const auto offsets = hn::Iota(kIntegers, 0) * hn::Set(kIntegers, static_cast<int32_t>(window.stride));
    write(window.output, to,
          [&](int64_t i, int64_t at) { return hn::GatherIndex(kFloats, row + (i * window.stride) + at, offsets); });
  }
}

// The second pass begins after all the rows of the first, since a load that straddles recent stores would stall.
template <MapOp Op>
HWY_NOINLINE HWY_FLATTEN void pool_band(const PoolBand& shared) {
  const PoolBand band = shared;
  const Vector identity = splat(band.identity());
  for (int64_t row = 0; row < band.rows; ++row)
    pool_down<Op>(band, band.first_row + row, identity, band.scratch + (row * band.row_floats));
  for (int64_t row = 0; row < band.rows; ++row)
    pool_across<Op>(band, band.scratch + (row * band.row_floats),
                    band.output + (row * band.across.output * band.channels));
}

inline void pool(const PoolBand& band) {
  band.takes_greatest ? pool_band<MapOp::Max>(band) : pool_band<MapOp::Add>(band);
}

}  // namespace keel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
