#include "backends/cpu/ops/patches.h"

#include <algorithm>

namespace keel::cpu {
namespace {

// With this many channels a tap is long enough alone, and no run ever has to be copied.
constexpr int64_t kLongTap = 32;

int64_t last_inner_start(const Window& axis) { return axis.input - axis.reach(1); }

// Leaves out the first and the last pieces that are padding in every row, as many of a dilated window's are.
void drop_outer_padding(Strip& strip) {
  const auto is_padding = [&](const Piece& piece) {
    return std::all_of(piece.rows.begin(), piece.rows.begin() + strip.rows,
                       [padding = zeros()](const void* row) { return row == padding; });
  };
  std::span<const Piece>& pieces = strip.pieces;
  while (!pieces.empty() && is_padding(pieces.back())) pieces = pieces.first(pieces.size() - 1);
  for (; !pieces.empty() && is_padding(pieces.front()); pieces = pieces.subspan(1))
    strip.first_depth += pieces.front().length;
}

}  // namespace

// Where a pixel's window begins; it may lie outside the image.
struct Patches::Corner {
  int64_t image_row;  // at which its first slice begins, among the rows of all the images
  int64_t z, y, x;
};

struct Patches::Tap {
  Tap(const ImageShape& shape, int64_t index)
      : z(index % shape.deep.taps),
        y(index / shape.deep.taps / shape.window[1].taps),
        x(index / shape.deep.taps % shape.window[1].taps) {}

  // Only a window of one slice has runs of several taps.
  void advance(const ImageShape& shape, int64_t run_taps) {
    if (++z < shape.deep.taps) return;
    z = 0;
    x += run_taps;
    if (x < shape.window[1].taps) return;
    x = 0;
    ++y;
  }

  // From a window's corner, in pixels.
  [[nodiscard]] int64_t offset(const ImageShape& shape) const {
    const auto& [down, across] = shape.window;
    return (((z * shape.deep.dilation * down.input) + (y * down.dilation)) * across.input) + (x * across.dilation);
  }

  int64_t z, y, x;
};

Patches::Patches(const ImageShape& shape, int64_t depth_block)
    : shape_(shape),
      last_front_(last_inner_start(shape.deep)),
      last_top_(last_inner_start(shape.window[0])),
      last_left_(last_inner_start(shape.window[1])),
      inner_run_taps_(shape.deep.taps == 1 && shape.window[1].dilation == 1 && shape.channels == shape.pixel_stride
                          ? shape.window[1].taps
                          : 1),
      run_taps_(shape.channels < kLongTap ? inner_run_taps_ : 1) {
  layout_.add<Piece>((depth_block / (run_taps_ * shape.channels)) + 2);
  edges_offset_ = layout_.add<float>(run_taps_ > 1 ? kStripRows * depth_block : 0);
}

Patches::Corners Patches::corners_of(Interval pixels) const {
  const auto& [down, across] = shape_.window;
  const Window& deep = shape_.deep;
  int64_t x = pixels.first % across.output;
  int64_t y = pixels.first / across.output % down.output;
  int64_t z = pixels.first / across.output / down.output % deep.output;
  int64_t image = pixels.first / across.output / down.output / deep.output;
  Corners corners;
  for (int64_t i = 0; i < pixels.count; ++i) {
    const int64_t front = (z * deep.stride) - deep.pad;
    corners[i] = {((image * deep.input) + front) * down.input, front, (y * down.stride) - down.pad,
                  (x * across.stride) - across.pad};
    if (++x < across.output) continue;
    x = 0;
    if (++y < down.output) continue;
    y = 0;
    if (++z < deep.output) continue;
    z = 0;
    ++image;
  }
  return corners;
}

bool Patches::is_inside(const Corner& corner) const {
  return corner.z >= 0 && corner.z <= last_front_ && corner.y >= 0 && corner.y <= last_top_ && corner.x >= 0 &&
         corner.x <= last_left_;
}

void Patches::find(const float* images, int64_t row, Interval depth, std::byte* scratch, Strip& strip) const {
  const Corners all = corners_of({row, strip.rows});
  const std::span corners(all.data(), strip.rows);
  auto* const pieces = reinterpret_cast<Piece*>(scratch);
  if (!std::ranges::all_of(corners, [&](const Corner& corner) { return is_inside(corner); })) {
    strip.pieces = {pieces, edge_pieces(images, corners, depth, scratch)};
    drop_outer_padding(strip);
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
  const Window& across = shape_.window[1];
  const int64_t run_length = inner_run_taps_ * shape_.channels;
  std::array<const float*, kStripRows> starts;
  for (size_t row = 0; row < kStripRows; ++row) {
    const Corner& corner = corners[std::min(row, corners.size() - 1)];
    starts[row] = images + ((((corner.image_row + corner.y) * across.input) + corner.x) * shape_.pixel_stride);
  }
  Tap tap(shape_, depth.first / run_length * inner_run_taps_);
  for (int64_t left = depth.count, skipped = depth.first % run_length; left > 0; ++piece, skipped = 0) {
    const int64_t offset = (tap.offset(shape_) * shape_.pixel_stride) + skipped;
    std::ranges::transform(starts, piece->rows.begin(), [=](const float* start) { return start + offset; });
    piece->length = std::min(left, run_length - skipped);
    left -= piece->length;
    tap.advance(shape_, inner_run_taps_);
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

  Tap tap(shape_, depth.first / run_length * run_taps_);
  int64_t skipped = depth.first % run_length;
  auto* piece = reinterpret_cast<Piece*>(scratch);
  for (int64_t left = depth.count; left > 0; ++piece, skipped = 0) {
    const int64_t length = std::min(left, run_length - skipped);
    piece->length = length;
    const int64_t offset = tap.offset(shape_);
    for (size_t row = 0; row < corners.size(); ++row) {
      const Corner& corner = corners[row];
      const int64_t z = corner.z + (tap.z * shape_.deep.dilation);
      const int64_t y = corner.y + (tap.y * down.dilation);
      const int64_t x = corner.x + (tap.x * across.dilation);
      const int64_t start =
          ((((corner.image_row + corner.y) * across.input) + corner.x + offset) * shape_.pixel_stride) + skipped;
      if (z < 0 || z >= shape_.deep.input || y < 0 || y >= down.input || x + run_taps_ <= 0 || x >= across.input) {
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
    tap.advance(shape_, run_taps_);
  }
  return piece;
}

}  // namespace keel::cpu
