// Depthwise convolution, with channels along the vectors. Away from the edges, neighbouring pixels share each load
// of the weights.
#pragma once

#include <algorithm>

#include "backends/cpu/kernels/simd/finish.h"

HWY_BEFORE_NAMESPACE();
namespace keel::cpu::HWY_NAMESPACE {

// The taps along a row that lie inside the image for each pixel of a block.
struct TapRange {
  int64_t first, end;
};

// Calls `body(input, weights)` with the offsets of each row of taps. Without `kSliced` there is one slice: a loop over
// slices would cost a 3x3 window a third of its time.
template <bool kSliced, class Body>
HWY_INLINE void for_each_tap_row(const DepthwiseRow& row, const Body& body) {
  for (int64_t z = 0; z < (kSliced ? row.tap_slices : 1); ++z) {
    for (int64_t y = 0; y < row.tap_rows; ++y) {
      body((z * row.input_slice_step) + (y * row.input_row_step),
           (z * row.weight_slice_step) + (y * row.window.taps * row.stride));
    }
  }
}

template <size_t PixelCount, size_t VectorCount, class Access>
HWY_INLINE void depthwise_block(const DepthwiseRow& row, int64_t pixel, TapRange taps, int64_t channel, Access access) {
  const Window& window = row.window;
  const int64_t pixel_step = window.stride * row.channels;
  const int64_t tap_step = window.dilation * row.channels;
  const int64_t origin = (((pixel * window.stride) - window.pad) * row.channels) + (taps.first * tap_step) + channel;
  Sums<PixelCount, VectorCount> sums;
  for_each_sum<PixelCount, VectorCount>([&](int64_t p, int64_t v) { sums[p][v] = splat(0); });
  for_each_tap_row<true>(row, [&](int64_t input, int64_t weight) {
    input += origin;
    weight += (taps.first * row.stride) + channel;
    for (int64_t x = taps.first; x < taps.end; ++x, input += tap_step, weight += row.stride) {
      for_each_sum<PixelCount, VectorCount>([&](int64_t p, int64_t v) {
        sums[p][v] = hn::MulAdd(access.read(row.input + input + (p * pixel_step) + (v * kLanes)),
                                access.read(row.weights + weight + (v * kLanes)), sums[p][v]);
      });
    }
  });
  finish_sums(sums, row.finish, pixel, channel, row.output, row.stride, access);
}

// A vector holds whole groups, so a permutation gives each lane one channel of its own group.
template <size_t PixelCount>
HWY_NOINLINE HWY_FLATTEN void grouped_pixels(const DepthwiseRow& shared, int64_t pixel, TapRange taps) {
  const DepthwiseRow row = shared;
  const Window& window = row.window;
  const int64_t pixel_step = window.stride * row.channels;
  const auto group_starts = hn::Iota(kIntegers, 0) & hn::Set(kIntegers, static_cast<int32_t>(-row.group));
  for_each_vector(row.channels, [&](int64_t channel, auto access) {
    Sums<PixelCount, 1> sums;
    for_each_sum<PixelCount, 1>([&](int64_t p, int64_t /*v*/) { sums[p][0] = splat(0); });
    for (int64_t y = 0; y < row.tap_rows; ++y) {
      const float* weights = row.weights + (((y * window.taps) + taps.first) * row.group * row.stride) + channel;
      for (int64_t x = taps.first; x < taps.end; ++x) {
        const int64_t at = (y * row.input_row_step) +
                           (((pixel * window.stride) - window.pad + (x * window.dilation)) * row.channels) + channel;
        Sums<PixelCount, 1> inputs;
        for_each_sum<PixelCount, 1>(
            [&](int64_t p, int64_t /*v*/) { inputs[p][0] = access.read(row.input + at + (p * pixel_step)); });
        for (int32_t member = 0; member < row.group; ++member, weights += row.stride) {
          const auto lanes = hn::IndicesFromVec(kFloats, group_starts + hn::Set(kIntegers, member));
          const Vector line = access.read(weights);
          for_each_sum<PixelCount, 1>([&](int64_t p, int64_t /*v*/) {
            sums[p][0] = hn::MulAdd(hn::TableLookupLanes(inputs[p][0], lanes), line, sums[p][0]);
          });
        }
      }
    }
    finish_sums(sums, row.finish, pixel, channel, row.output, row.stride, access);
  });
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

// The common windows. Each input is loaded once for all the pixels of a run that read it.
constexpr int64_t kRunPixels = 7;

template <int64_t kTaps, int64_t kStride, bool kAtEdge, bool kSliced = false>
HWY_NOINLINE HWY_FLATTEN void depthwise_run(const DepthwiseRow& shared, int64_t pixel) {
  const DepthwiseRow row = shared;
  const int64_t start = (pixel * kStride) - row.window.pad;
  for_each_vector(row.channels, [&](int64_t channel, auto access) {
    Sums<kRunPixels, 1> sums;
    for_each_sum<kRunPixels, 1>([&](int64_t p, int64_t /*v*/) { sums[p][0] = splat(0); });
    for_each_tap_row<kSliced>(row, [&](int64_t at, int64_t weight) {
      std::array<Vector, kTaps> weights;
      for_each_sum<kTaps, 1>([&](int64_t tap, int64_t /*v*/) {
        weights[tap] = access.read(row.weights + weight + (tap * row.stride) + channel);
      });
      at += (start * row.channels) + channel;
#pragma GCC unroll 32
      for (int64_t x = 0; x < ((kRunPixels - 1) * kStride) + kTaps; ++x) {
        if (!kAtEdge || static_cast<uint64_t>(start + x) < static_cast<uint64_t>(row.window.input)) {
          const Vector input = access.read(row.input + at);
          for_each_sum<kRunPixels, 1>([&](int64_t p, int64_t /*v*/) {
            const int64_t tap = x - (p * kStride);
            if (tap >= 0 && tap < kTaps) sums[p][0] = hn::MulAdd(input, weights[tap], sums[p][0]);
          });
        }
        at += row.channels;
        asm("" : "+r"(at));  // or GCC keeps an offset for each input, and spills them
      }
    });
    finish_sums(sums, row.finish, pixel, channel, row.output, row.stride, access);
  });
}

// The last run overlaps the one before it.
template <int64_t kTaps, int64_t kStride>
HWY_INLINE bool depthwise_in_runs(const DepthwiseRow& row) {
  const Window& window = row.window;
  if (window.taps != kTaps || window.stride != kStride || window.dilation != 1 || row.end - row.first < kRunPixels)
    return false;
  for (int64_t next = row.first; next < row.end; next += kRunPixels) {
    const int64_t pixel = std::min(next, row.end - kRunPixels);
    const int64_t start = (pixel * kStride) - window.pad;
    const bool at_edge = start < 0 || start + ((kRunPixels - 1) * kStride) + kTaps > window.input;
    if (row.tap_slices != 1)
      depthwise_run<kTaps, kStride, true, true>(row, pixel);
    else
      (at_edge ? depthwise_run<kTaps, kStride, true> : depthwise_run<kTaps, kStride, false>)(row, pixel);
  }
  return true;
}

using PixelFunction = void (*)(const DepthwiseRow& row, int64_t pixel, TapRange taps);

template <int64_t kBlock, PixelFunction kOfBlock, PixelFunction kOfPixel>
HWY_INLINE void depthwise_in_blocks(const DepthwiseRow& row) {
  const Window& window = row.window;
  const int64_t reach = (window.taps - 1) * window.dilation;
  for (int64_t pixel = row.first; pixel < row.end;) {
    const int64_t start = (pixel * window.stride) - window.pad;
    if (start >= 0 && pixel + kBlock <= row.end && start + ((kBlock - 1) * window.stride) + reach < window.input) {
      kOfBlock(row, pixel, {0, window.taps});
      pixel += kBlock;
      continue;
    }
    TapRange taps{0, window.taps};
    while (taps.first < taps.end && start + (taps.first * window.dilation) < 0) ++taps.first;
    while (taps.first < taps.end && start + ((taps.end - 1) * window.dilation) >= window.input) --taps.end;
    kOfPixel(row, pixel++, taps);
  }
}

inline void depthwise(const DepthwiseRow& row) {
  if (row.group > 1)
    depthwise_in_blocks<6, grouped_pixels<6>, grouped_pixels<1>>(row);
  else if (!depthwise_in_runs<3, 1>(row) && !depthwise_in_runs<3, 2>(row) && !depthwise_in_runs<5, 1>(row) &&
           !depthwise_in_runs<5, 2>(row) && !depthwise_in_runs<7, 1>(row))
    depthwise_in_blocks<4, depthwise_pixels<4, 2>, depthwise_pixels<1, 4>>(row);
  if (needs_pass(row.finish.activation))
    activate(row.finish.activation, row.output + (row.first * row.stride), row.end - row.first, row.stride,
             row.channels);
}

}  // namespace keel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
