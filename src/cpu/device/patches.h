// A convolution's input as the rows of a matrix product, one row to an output pixel, without copying the image.
#pragma once

#include <array>
#include <span>

#include "cpu/device/device.h"

namespace keel::cpu {

// Images of [height, width, pixel_stride], of which `channels` are read.
struct ImageShape {
  std::array<Window, 2> window;
  int64_t channels = 0;
  int64_t pixel_stride = 0;
};

class Patches {
 public:
  // `depth_block` is the longest stretch that pieces() will be asked for.
  Patches(const ImageShape& shape, int64_t depth_block);

  [[nodiscard]] int64_t scratch_bytes() const { return layout_.bytes(); }
  // The result lives in `scratch`.
  std::span<const Piece> pieces(const float* images, Interval rows, Interval depth, std::byte* scratch) const;

 private:
  ImageShape shape_;
  // A run is the taps that are read as one piece: one tap, or a whole row of them if they are adjacent in memory.
  int64_t run_taps_;
  ScratchLayout layout_;
  int64_t edges_offset_ = 0;  // copies of the runs that lie partly outside the image
};

}  // namespace keel::cpu
