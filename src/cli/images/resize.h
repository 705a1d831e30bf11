// Resizing with antialiasing, as Pillow defines it: across and then down, each rounded to bytes. Only the pixels that
// a crop keeps are computed.
#pragma once

#include <cstdint>
#include <vector>

#include "cli/images/picture.h"

namespace keelrt::cli::images {

enum class Filter : std::uint8_t { Bilinear, Bicubic, Lanczos };

// Along one axis, how each pixel of a crop is summed from those of the source.
struct Taps {
  // The source has `from` pixels, and is resized to `to`, of which `count` are kept from `offset` on.
  Taps(Filter filter, int64_t from, int64_t to, int64_t offset, int64_t count);
  Taps() = default;

  int64_t first = 0;  // the span of the source that is read
  int64_t length = 0;
  int64_t per_pixel = 0;        // a multiple of 4; the spare weights are zeros
  int shift = 0;                // the weights' bits after the point
  std::vector<int32_t> starts;  // from `first`
  std::vector<int16_t> weights;
};

// `source` is the span that the taps read.
Picture resize_across(const Picture& source, const Taps& taps, Canvas& canvas);
Picture resize_down(const Picture& source, const Taps& taps, Canvas& canvas);

}  // namespace keelrt::cli::images
