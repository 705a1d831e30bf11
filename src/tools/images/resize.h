// Resizing with antialiasing, as Pillow defines it: across and then down, each rounded to bytes. Only the pixels that
// a crop keeps are computed.
#pragma once

#include <array>

#include "tools/images/picture.h"
#include "tools/images/taps.h"

namespace keelrt::tools::images {

struct Resizer {
  Taps down;
  SpreadTaps across;
  int64_t channels = 3;
  std::array<uint8_t, 3> order{0, 1, 2};  // which byte of a pixel each channel is
  bool uses_avx2 = false;

  // `source` is the span that the taps read. The result is dense: rows, columns, channels.
  void operator()(const Picture& source, Canvas& scratch, uint8_t* result) const;
};

}  // namespace keelrt::tools::images
