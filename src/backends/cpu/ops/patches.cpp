#include "backends/cpu/ops/patches.h"

#include <algorithm>

namespace keel::cpu {
namespace {

// With this many channels a tap is long enough alone, and no run ever has to be copied.
constexpr int64_t kLongTap = 32;

}  // namespace

// Where a pixel's window begins; it may lie outside the image.
struct Patches::Corner {
  int64_t image_row, y, x;
};

Patches::Patches(const ImageShape& shape, int64_t depth_block)
    : shape_(shape),
      last_top_(shape.window[0].input - 1 - ((shape.window[0].taps - 1) * shape.window[0].dilation)),
      last_left_(shape.window[1].input - 1 - ((shape.window[1].taps - 1) * shape.window[1].dilation)),
      inner_run_taps_(shape.window[1].dilation == 1 && shape.channels == shape.pixel_stride ? shape.window[1].taps : 1),
      run_taps_(shape.channels < kLongTap ? inner_run_taps_ : 1) {
  layout_.add<Piece>((depth_block / (run_taps_ * shape.channels)) + 2);
  edges_offset_ = layout_.add<float>(run_taps_ > 1 ? kStripRows * depth_block : 0);
}

Patches::Corners Patches::corners_of(Interval pixels) const {
  const auto& [down, across] = shape_.window;
  int64_t x = pixels.first % across.output;
  int64_t y = pixels.first / across.output % down.output;
  int64_t image = pixels.first / across.output / down.output;
  Corners corners;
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

bool Patches::is_inside(const Corner& corner) const {
  return corner.y >= 0 && corner.y <= last_top_ && corner.x >= 0 && corner.x <= last_left_;
}

void Patches::find(const float* images, int64_t row, Interval depth, std::byte* scratch, Strip& strip) const {
  const Corners all = corners_of({row, strip.rows});
  const std::span corners(all.data(), strip.rows);
  auto* const pieces = reinterpret_cast<Piece*>(scratch);
  if (!std::ranges::all_of(corners, [&](const Corner& corner) { return is_inside(corner); })) {
    strip.pieces = {pieces, edge_pieces(images, corners, depth, scratch)};
    strip.repeats = 1;
    return;
  }
  strip.pieces = {pieces, inner_pieces(images, corners, depth, pieces)};
  // As far as the windows of this row of the image stay inside it.
  const Window& across = shape_.window[1];
  const int64_t reach = std::min(last_left_, ((across.output - 1) * across.stride) - across.pad) - corners[0].x;
  strip.repeats = std::clamp<int64_t>((reach + across.stride) / (across.stride * strip.rows), 1, strip.repeats);
  strip.input_step = strip.rows * across.stride * shape_.pixel_stride;
}

Piece* Patches::inner_pieces(const float* images, std::span<const Corner> corners, Interval depth, Piece* piece) const {
  const auto [down, across] = shape_.window;
  const int64_t run_length = inner_run_taps_ * shape_.channels;
  const int64_t first_tap = depth.first / run_length * inner_run_taps_;
  std::array<const float*, kStripRows> starts;
  for (size_t row = 0; row < kStripRows; ++row) {
    const Corner& corner = corners[std::min(row, corners.size() - 1)];
    starts[row] = images + ((((corner.image_row + corner.y) * across.input) + corner.x) * shape_.pixel_stride);
  }
  int64_t tap_y = first_tap / across.taps;
  int64_t tap_x = first_tap % across.taps;
  for (int64_t left = depth.count, skipped = depth.first % run_length; left > 0; ++piece, skipped = 0) {
    const int64_t pixel = (tap_y * down.dilation * across.input) + (tap_x * across.dilation);
    const int64_t offset = (pixel * shape_.pixel_stride) + skipped;
    std::ranges::transform(starts, piece->rows.begin(), [=](const float* start) { return start + offset; });
    piece->length = std::min(left, run_length - skipped);
    left -= piece->length;
    tap_x += inner_run_taps_;
    if (tap_x < across.taps) continue;
    tap_x = 0;
    ++tap_y;
  }
  return piece;
}

Piece* Patches::edge_pieces(const float* images, std::span<const Corner> corners, Interval depth,
                            std::byte* scratch) const {
  const auto [down, across] = shape_.window;
  const int64_t channels = shape_.channels;
  const int64_t run_length = run_taps_ * channels;
  const auto* padding = reinterpret_cast<const float*>(zeros());
  auto* edge = reinterpret_cast<float*>(scratch + edges_offset_);

  const int64_t first_tap = depth.first / run_length * run_taps_;
  int64_t tap_y = first_tap / across.taps;
  int64_t tap_x = first_tap % across.taps;
  int64_t skipped = depth.first % run_length;
  auto* piece = reinterpret_cast<Piece*>(scratch);
  for (int64_t left = depth.count; left > 0; ++piece, skipped = 0) {
    const int64_t length = std::min(left, run_length - skipped);
    piece->length = length;
    for (size_t row = 0; row < corners.size(); ++row) {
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
  return piece;
}

}  // namespace keel::cpu
