// Depthwise convolution of bytes, with channels along the vectors.
#pragma once

#include "cpu/kernels/simd/integer_multiply.h"

HWY_BEFORE_NAMESPACE();
namespace keel::cpu::HWY_NAMESPACE {

// A weight's upper half is 0, so the upper half of a widened byte does not count.
template <class Byte, size_t VectorCount, class Access>
HWY_INLINE void add_taps(const IntegerDepthwise& job, const PixelWalk& walk, int64_t channel, int64_t width,
                         Access access, int32_t* to) {
  const ByteImages& images = job.images;
  const auto& [down, across] = images.window;
  const Integers padding = hn::Set(kIntegers, static_cast<Byte>(images.padding));
  const int32_t* weights = job.weights + channel;
  std::array<Integers, VectorCount> sums;
  const auto each = [&](const auto& body) {
    for_each_sum<1, VectorCount>([&](int64_t /*row*/, int64_t v) { body(v); });
  };
  const auto add = [&](int64_t v, Integers x) {
    sums[v] += pair_products(x, hn::LoadU(kIntegers, weights + (v * kLanes)));
  };
  each([&](int64_t v) { sums[v] = hn::Zero(kIntegers); });
  for (int64_t tap_y = 0, y = walk.top(); tap_y < down.taps; ++tap_y, y += down.dilation) {
    const int64_t row = (walk.pixel_at(y, 0) * images.channels) + channel;
    for (int64_t tap_x = 0, x = walk.left(); tap_x < across.taps; ++tap_x, x += across.dilation, weights += width) {
      if (walk.has_row(y) && walk.has_columns(x, 1)) {
        const Byte* from = reinterpret_cast<const Byte*>(images.data) + row + (x * images.channels);
        each([&](int64_t v) { add(v, widen(from + (v * kLanes), access)); });
      } else {
        each([&](int64_t v) { add(v, padding); });
      }
    }
  }
  each([&](int64_t v) { hn::StoreU(sums[v], kIntegers, to + channel + (v * kLanes)); });
}

template <class Byte>
HWY_NOINLINE HWY_FLATTEN void depthwise_bytes(const IntegerDepthwise& shared) {
  const IntegerDepthwise job = shared;
  const int64_t channels = job.images.channels;
  const int64_t width = (channels + kLanes - 1) / kLanes * kLanes;
  PixelWalk walk(job.images.window, job.first_pixel);
  for (int64_t pixel = 0; pixel < job.pixels; ++pixel, walk.advance()) {
    int32_t* to = job.sums + (pixel * width);
    int64_t channel = 0;
    for (; channel + (6 * kLanes) <= channels; channel += 6 * kLanes)
      add_taps<Byte, 6>(job, walk, channel, width, Whole{}, to);
    for (; channel + (2 * kLanes) <= channels; channel += 2 * kLanes)
      add_taps<Byte, 2>(job, walk, channel, width, Whole{}, to);
    for_each_vector(channels - channel,
                    [&](int64_t i, auto access) { add_taps<Byte, 1>(job, walk, channel + i, width, access, to); });
  }
}

inline void integer_depthwise(const IntegerDepthwise& job) {
  (job.images.is_signed ? depthwise_bytes<int8_t> : depthwise_bytes<uint8_t>)(job);
}

}  // namespace keel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
