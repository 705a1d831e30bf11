// The weights of Pillow's filters, in fixed point.
#pragma once

#include <cstdint>
#include <vector>

namespace keelrt::tools::images {

// Linear is OpenCV's INTER_LINEAR, which does not widen as the picture shrinks.
enum class Filter : std::uint8_t { Linear, Bilinear, Bicubic, Lanczos };

// The pixels in 16 bytes.
constexpr int64_t kBlockPixels = 4;

// Along one axis, how each pixel of a crop is summed from those of the source.
struct Taps {
  // The source has `from` pixels, and is resized to `to`, of which `count` are kept from `offset` on.
  Taps(Filter filter, int64_t from, int64_t to, int64_t offset, int64_t count);
  Taps() = default;

  int64_t first = 0;  // the span of the source that is read
  int64_t length = 0;
  int64_t per_pixel = 0;        // whole blocks; the spare weights are zeros
  int shift = 0;                // the weights' bits after the point
  std::vector<int32_t> starts;  // from `first`
  std::vector<int16_t> weights;
};

// The same as vectors take them along a row. Pixels go in groups of 8, padded with zeros, and a vector of two blocks
// computes pixels i and i + 4. So a group has, for each block of taps and each i: taps 0 and 2 of both those pixels,
// then taps 1 and 3 of both, with each pair repeated for the four channels.
struct SpreadTaps : Taps {
  static constexpr int64_t kGroup = 2 * kBlockPixels;

  explicit SpreadTaps(Taps taps);
  SpreadTaps() = default;

  int64_t count = 0;  // without the padding
};

}  // namespace keelrt::tools::images
