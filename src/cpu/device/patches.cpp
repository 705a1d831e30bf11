#include "cpu/device/patches.h"

#include <algorithm>

namespace keel::cpu {
namespace {

// With this many channels a tap is long enough alone, and no run ever has to be copied.
constexpr int64_t kLongTap = 32;

// Where a pixel's window begins; it may lie outside the image.
struct Corner {
  int64_t image_row, y, x;
};

std::array<Corner, kStripRows> corners_of(const std::array<Window, 2>& window, Interval pixels) {
  const auto& [down, across] = window;
  int64_t x = pixels.first % across.output;
  int64_t y = pixels.first / across.output % down.output;
  int64_t image = pixels.first / across.output / down.output;
  std::array<Corner, kStripRows> corners;
  for (int64_t i = 0; i < pixels.count; ++i) {
    corners[i] = {image * down.input, (y * down.stride) - down.pad, (x * across.stride) - across.pad};
    if (++x < across.output) continue;
    x = 0;
    if (++y < down.output) continue;
    y = 0;
    ++image;
  }
  return corners;
}

}  // namespace

Patches::Patches(const ImageShape& shape, int64_t depth_block)
    : shape_(shape),
      run_taps_(shape.window[1].dilation == 1 && shape.channels == shape.pixel_stride && shape.channels < kLongTap
                    ? shape.window[1].taps
                    : 1) {
  layout_.add<Piece>((depth_block / (run_taps_ * shape.channels)) + 2);
  edges_offset_ = layout_.add<float>(run_taps_ > 1 ? kStripRows * depth_block : 0);
}

std::span<const Piece> Patches::pieces(const float* images, Interval rows, Interval depth, std::byte* scratch) const {
  const auto [down, across] = shape_.window;
  const int64_t channels = shape_.channels;
  const int64_t run_length = run_taps_ * channels;
  const std::array<Corner, kStripRows> corners = corners_of(shape_.window, rows);
  const auto* padding = reinterpret_cast<const float*>(zeros());
  auto* const pieces = reinterpret_cast<Piece*>(scratch);
  auto* edge = reinterpret_cast<float*>(scratch + edges_offset_);

  const int64_t first_tap = depth.first / run_length * run_taps_;
  int64_t tap_y = first_tap / across.taps;
  int64_t tap_x = first_tap % across.taps;
  int64_t skipped = depth.first % run_length;
  Piece* piece = pieces;
  for (int64_t left = depth.count; left > 0; ++piece, skipped = 0) {
    const int64_t length = std::min(left, run_length - skipped);
    piece->length = length;
    for (int64_t row = 0; row < rows.count; ++row) {
      const int64_t y = corners[row].y + (tap_y * down.dilation);
      const int64_t x = corners[row].x + (tap_x * across.dilation);
      const int64_t start = ((((corners[row].image_row + y) * across.input) + x) * shape_.pixel_stride) + skipped;
      if (y < 0 || y >= down.input || x + run_taps_ <= 0 || x >= across.input) {
        piece->rows[row] = padding;
      } else if (x >= 0 && x + run_taps_ <= across.input) {
        piece->rows[row] = images + start;
      } else {
        const int64_t inside = (-x * channels) - skipped;
        const int64_t outside = inside + (across.input * channels);
        for (int64_t i = 0; i < length; ++i) edge[i] = i >= inside && i < outside ? images[start + i] : 0;
        piece->rows[row] = edge;
        edge += length;
      }
    }
    left -= length;
    tap_x += run_taps_;
    if (tap_x == across.taps) {
      tap_x = 0;
      ++tap_y;
    }
  }
  return {pieces, piece};
}

}  // namespace keel::cpu
