// Depthwise convolution, with channels along the vectors. Away from the edges, neighbouring pixels share each load
// of the weights.
#pragma once

#include <algorithm>

#include "cpu/kernels/simd/finish.h"

HWY_BEFORE_NAMESPACE();
namespace keel::cpu::HWY_NAMESPACE {

// The taps along a row that lie inside the image for each pixel of a block.
struct TapRange {
  int64_t first, end;
};

template <size_t PixelCount, size_t VectorCount, class Access>
HWY_INLINE void depthwise_block(const DepthwiseRow& row, int64_t pixel, TapRange taps, int64_t channel, Access access) {
  const Window& window = row.window;
  const int64_t pixel_step = window.stride * row.channels;
  const int64_t tap_step = window.dilation * row.channels;
  const int64_t origin = (((pixel * window.stride) - window.pad) * row.channels) + (taps.first * tap_step) + channel;
  Sums<PixelCount, VectorCount> sums;
  for_each_sum<PixelCount, VectorCount>([&](int64_t p, int64_t v) { sums[p][v] = splat(0); });
  for (int64_t y = 0; y < row.tap_rows; ++y) {
    int64_t input = origin + (y * row.input_row_step);
    int64_t weight = (((y * window.taps) + taps.first) * row.stride) + channel;
    for (int64_t x = taps.first; x < taps.end; ++x, input += tap_step, weight += row.stride) {
      for_each_sum<PixelCount, VectorCount>([&](int64_t p, int64_t v) {
        sums[p][v] = hn::MulAdd(access.read(row.input + input + (p * pixel_step) + (v * kLanes)),
                                access.read(row.weights + weight + (v * kLanes)), sums[p][v]);
      });
    }
  }
  finish_sums(sums, row.finish, pixel, channel, row.output, row.stride, access);
}

template <size_t PixelCount, size_t VectorCount>
HWY_NOINLINE HWY_FLATTEN void depthwise_pixels(const DepthwiseRow& shared, int64_t pixel, TapRange taps) {
  constexpr int64_t kWidth = VectorCount * kLanes;
  const DepthwiseRow row = shared;  // a copy, which no vector store can alias
  int64_t channel = 0;
  for (; channel + kWidth <= row.channels; channel += kWidth) {
    depthwise_block<PixelCount, VectorCount>(row, pixel, taps, channel, Whole{});
  }
  for_each_vector(row.channels - channel, [&](int64_t i, auto access) {
    depthwise_block<PixelCount, 1>(row, pixel, taps, channel + i, access);
  });
}

inline void depthwise(const DepthwiseRow& row) {
  constexpr int64_t kBlock = 4;
  const Window& window = row.window;
  const int64_t reach = (window.taps - 1) * window.dilation;
  for (int64_t pixel = row.first; pixel < row.end;) {
    const int64_t start = (pixel * window.stride) - window.pad;
    if (start >= 0 && pixel + kBlock <= row.end && start + ((kBlock - 1) * window.stride) + reach < window.input) {
      depthwise_pixels<kBlock, 2>(row, pixel, {0, window.taps});
      pixel += kBlock;
      continue;
    }
    TapRange taps{0, window.taps};
    while (taps.first < taps.end && start + (taps.first * window.dilation) < 0) ++taps.first;
    while (taps.first < taps.end && start + ((taps.end - 1) * window.dilation) >= window.input) --taps.end;
    depthwise_pixels<1, 4>(row, pixel++, taps);
  }
  const int64_t pixels = row.end - row.first;
  const int64_t joined = row.channels == row.stride ? pixels : 1;
  activate(row.finish.activation, row.output + (row.first * row.stride), pixels / joined, row.stride,
           joined * row.channels);
}

}  // namespace keel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
