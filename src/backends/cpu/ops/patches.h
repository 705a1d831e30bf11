// A convolution's input as the rows of a matrix product, one row to an output pixel, without copying the image.
#pragma once

#include <array>
#include <span>

#include "backends/cpu/device/device.h"

namespace keel::cpu {

// Images of [slices, height, width, pixel_stride], of which `channels` are read. The summed axis is [taps down, taps
// across, taps deep, channels].
struct ImageShape {
  std::array<Window, 2> window;
  Window deep;  // through the slices, of which a 2-D image has one
  int64_t channels = 0;
  int64_t pixel_stride = 0;
};

class Patches {
 public:
  // `depth_block` is the longest stretch that find() will be asked for.
  Patches(const ImageShape& shape, int64_t depth_block);

  [[nodiscard]] int64_t scratch_bytes() const { return layout_.bytes(); }
  // As a PieceSource. The pieces live in `scratch`.
  void find(const float* images, int64_t row, Interval depth, std::byte* scratch, Strip& strip) const;

 private:
  struct Corner;
  struct Tap;
  using Corners = std::array<Corner, kStripRows>;

  [[nodiscard]] Corners corners_of(Interval pixels) const;
  [[nodiscard]] bool is_inside(const Corner& corner) const;
  // Each returns the end of the pieces that it wrote. The first is for windows that lie wholly inside the image.
  Piece* inner_pieces(const float* images, std::span<const Corner> corners, Interval depth, Piece* piece) const;
  Piece* edge_pieces(const float* images, std::span<const Corner> corners, Interval depth, std::byte* scratch) const;

  ImageShape shape_;
  int64_t last_front_, last_top_, last_left_;  // of a window that lies inside the image
  int64_t inner_run_taps_;
  // A run is the taps that are read as one piece: one tap, or a whole row of them if they are adjacent in memory.
  int64_t run_taps_;
  ScratchLayout layout_;
  int64_t edges_offset_ = 0;  // copies of the runs that lie partly outside the image
};

}  // namespace keel::cpu
