// A 3x3 convolution of stride 1 by Winograd's method. A task transforms the input of a block of tiles once, then takes
// it through the panels of a block of columns, one panel and one chunk of the channels at a time.
// In three dimensions each slice of the output is such an image, whose channels are those of all the slices under it.
//
// The transforms mix all the pixels of a tile, so a NaN, an infinity or a huge no-data value would spoil outputs whose
// windows do not hold it. Such tiles are computed term by term instead.
#include <bitset>
#include <limits>

#include "backends/cpu/ops/direct.h"

namespace keel::cpu {
namespace {

constexpr int64_t kMaxTiles = 72;
// Of transformed input, for each thread and for all of them.
constexpr int64_t kThreadInputBytes = int64_t{4} << 20;
constexpr int64_t kTotalInputBytes = int64_t{64} << 20;
constexpr int64_t kTaps = 9;
// Between the points of an array, so that a tile's 36 do not fall in one set of the cache.
constexpr int64_t kPointPadding = 16;

// A tile's rounding error follows its greatest input, which may be this many times that of a window.
constexpr float kMostContrast = 128;
// The transforms of anything greater might overflow.
constexpr float kGreatestInput = 1e30F;

// Cycles for one vector of channels, in units in which a multiply-add takes half a cycle.
constexpr double kInputCost = 150;
constexpr double kWeightsCost = 60;
constexpr double kOutputCost = 150;

bool fits(const Product& product) {
  return product.image && std::ranges::all_of(product.image->window, [](const Window& axis) {
           return axis.taps == 3 && axis.stride == 1 && axis.dilation == 1;
         });
}

// With few tiles the weights are most of the traffic, and short chunks keep a row of their points in the first-level
// cache.
int64_t longest_chunk(const Machine& machine, int64_t tiles) {
  const int64_t channel_bytes = kTileInputs * machine.kernels->panel_columns * int64_t{sizeof(float)};
  return tiles <= kStripRows ? std::clamp<int64_t>(machine.level1_bytes / 2 / channel_bytes, 16, 32) : 128;
}

class Winograd {
 public:
  Winograd(const Machine& machine, const Product& product)
      : kernels_(machine.kernels),
        product_(product),
        direct_(machine, product),
        image_(product.image.value()),
        channels_(image_.deep.taps * image_.channels),
        tiles_down_(ceil_div(image_.window[0].output, kTileOutputs)),
        tiles_across_(ceil_div(image_.window[1].output, kTileOutputs)),
        tiles_(product.rows / (image_.window[0].output * image_.window[1].output) * tiles_down_ * tiles_across_),
        chunk_(even_part(channels_, longest_chunk(machine, tiles_), kernels_->lanes)),
        chunks_(ceil_div(channels_, chunk_)),
        threads_(machine.threads_for(direct_cycles() / 4)) {
    plan_tasks();
    const int64_t panel = kernels_->panel_columns;
    input_point_stride_ = (block_tiles_ * chunk_) + kPointPadding;
    sums_point_stride_ = (block_tiles_ * panel) + kPointPadding;
    layout_.add<float>(chunks_ * kTilePoints * input_point_stride_);
    sums_offset_ = layout_.add<float>(kTilePoints * sums_point_stride_);
    transformed_offset_ = layout_.add<float>(kTileInputs * (chunk_ + 1) * panel);
    taps_offset_ = layout_.add<float>(product.packed != nullptr ? 0 : kTaps * (chunk_ + 1) * panel);
    direct_offset_ = layout_.add<std::byte>(direct_.scratch_bytes());
  }

  [[nodiscard]] bool pays() const { return cycles_ * threads_ < 0.85 * direct_cycles(); }
  [[nodiscard]] int64_t workspace_bytes() const { return threads_ * layout_.bytes(); }

  void operator()(const Call& call) const {
    const os::FloatModeScope mode(os::FloatMode::FlushSubnormals);
    const int64_t column_blocks = ceil_div(product_.columns, block_columns_);
    const int64_t tile_blocks = ceil_div(tiles_, block_tiles_);
    call.team.run(product_.batch * tile_blocks * column_blocks, threads_, [&](int64_t task, int seat) {
      run_task({.call = call,
                .scratch = seat * layout_.bytes(),
                .group = task / column_blocks / tile_blocks,
                .tiles = part_of(tiles_, block_tiles_, task / column_blocks % tile_blocks),
                .columns = part_of(product_.columns, block_columns_, task % column_blocks)});
    });
  }

 private:
  using Pixels = std::array<const float*, kTilePoints>;

  struct Task {
    const Call& call;
    int64_t scratch, group;
    Interval tiles, columns;
  };

  // A tile's first output pixel. Each slice of the output counts as an image.
  struct Corner {
    int64_t image, y, x;
  };

  [[nodiscard]] double vectors(int64_t channels) const {
    return static_cast<double>(ceil_div(channels, kernels_->lanes));
  }

  [[nodiscard]] double direct_cycles() const {
    return static_cast<double>(product_.batch * product_.rows) * static_cast<double>(product_.depth) *
           vectors(product_.columns) / 2;
  }

  [[nodiscard]] double task_cycles(int64_t tiles, int64_t columns) const {
    const auto count = static_cast<double>(tiles);
    const double per_channel = kWeightsCost + (std::max(count, 4.0) * kTilePoints / 2);
    return (count * vectors(channels_) * kInputCost) +
           (vectors(columns) * ((static_cast<double>(channels_) * per_channel) + (count * kOutputCost)));
  }

  // Smaller blocks of tiles repeat the weights' transform, and smaller blocks of columns repeat the input's. This takes
  // the pair that lets the last thread finish first.
  void plan_tasks() {
    const int64_t panel = kernels_->panel_columns;
    const int64_t tile_bytes = kTilePoints * chunks_ * chunk_ * int64_t{sizeof(float)};
    const int64_t input_bytes = std::min(kThreadInputBytes, kTotalInputBytes / threads_);
    const int64_t most_tiles = std::clamp<int64_t>(input_bytes / tile_bytes, kStripRows, kMaxTiles);
    for (int64_t limit = most_tiles; limit >= kStripRows; limit -= kStripRows) {
      const int64_t tiles = even_part(tiles_, limit, tiles_ > 4 * most_tiles ? kStripRows : 1);
      for (int64_t parts = 1; parts <= std::min<int64_t>(ceil_div(product_.columns, panel), threads_); ++parts) {
        const int64_t columns = round_up(ceil_div(product_.columns, parts), panel);
        const int64_t tasks = product_.batch * ceil_div(tiles_, tiles) * ceil_div(product_.columns, columns);
        const double cycles =
            static_cast<double>(ceil_div(tasks, threads_)) * task_cycles(tiles, std::min(columns, product_.columns));
        if (cycles >= cycles_) continue;
        cycles_ = cycles;
        block_tiles_ = tiles;
        block_columns_ = columns;
      }
    }
  }

  [[nodiscard]] Corner corner_of(int64_t tile) const {
    const int64_t row = tile / tiles_across_;
    return {row / tiles_down_, row % tiles_down_ * kTileOutputs, tile % tiles_across_ * kTileOutputs};
  }

  // Of the outputs that lie inside the image.
  [[nodiscard]] int64_t tile_height(Corner corner) const {
    return std::min<int64_t>(kTileOutputs, image_.window[0].output - corner.y);
  }
  [[nodiscard]] int64_t tile_width(Corner corner) const {
    return std::min<int64_t>(kTileOutputs, image_.window[1].output - corner.x);
  }

  [[nodiscard]] int64_t first_pixel(Corner corner) const {
    return (((corner.image * image_.window[0].output) + corner.y) * image_.window[1].output) + corner.x;
  }

  [[nodiscard]] PointArray input_of(const Task& task, int64_t chunk, int64_t tile) const {
    return {task.call.scratch<float>(task.scratch) + (chunk * kTilePoints * input_point_stride_) + (tile * chunk_),
            input_point_stride_, chunk_};
  }

  [[nodiscard]] PointArray sums_of(const Task& task, int64_t tile) const {
    const int64_t panel = kernels_->panel_columns;
    return {task.call.scratch<float>(task.scratch + sums_offset_) + (tile * panel), sums_point_stride_, panel};
  }

  // The pixels under a tile in one of its slices, from one of the group's channels on. Those in the padding are zeros.
  [[nodiscard]] Pixels pixels_of(const Task& task, Corner corner, int64_t tap, int64_t channel) const {
    const auto& [down, across] = image_.window;
    const Window& deep = image_.deep;
    const int64_t z = (corner.image % deep.output * deep.stride) - deep.pad + (tap * deep.dilation);
    const int64_t slice = (corner.image / deep.output * deep.input) + z;
    const bool has_slice = z >= 0 && z < deep.input;
    const float* images = task.call.operand<float>(operation::kInput) + (task.group * image_.channels) + channel;
    Pixels pixels;
    auto* pixel = pixels.begin();
    for (int64_t y = corner.y - down.pad; y < corner.y - down.pad + kTileInputs; ++y) {
      for (int64_t x = corner.x - across.pad; x < corner.x - across.pad + kTileInputs; ++x) {
        const bool inside = has_slice && y >= 0 && y < down.input && x >= 0 && x < across.input;
        const int64_t index = (((slice * down.input) + y) * across.input) + x;
        *pixel++ = inside ? images + (index * image_.pixel_stride) : reinterpret_cast<const float*>(zeros());
      }
    }
    return pixels;
  }

  // Calls `visit(pixels, channels)` for each run of the channels that lies in one slice and one chunk, in order.
  template <class Visit>
  void for_each_run(const Task& task, Corner corner, const Visit& visit) const {
    for (int64_t first = 0; first < channels_;) {
      const int64_t channel = first % image_.channels;
      const int64_t count = std::min(image_.channels - channel, chunk_ - (first % chunk_));
      visit(pixels_of(task, corner, first / image_.channels, channel), Interval{first, count});
      first += count;
    }
  }

  // Returns whether the method suits the tile.
  [[nodiscard]] bool transform_input(const Task& task, int64_t tile) const {
    const Corner corner = corner_of(task.tiles.first + tile);
    bool has_huge = false;
    // A run's last vector may overhang, into what a later run or tile writes or into the padding between points.
    for_each_run(task, corner, [&](const Pixels& pixels, Interval channels) {
      PointArray points = input_of(task, channels.first / chunk_, tile);
      points.data += channels.first % chunk_;
      has_huge |= kernels_->winograd_input(pixels, channels.count, points);
    });
    return !has_huge || is_even(task, corner);
  }

  // Whether every window holds something of about the size of the tile's greatest input.
  [[nodiscard]] bool is_even(const Task& task, Corner corner) const {
    std::array<float, kTilePoints> sizes{};
    bool is_bounded = true;
    for_each_run(task, corner, [&](const Pixels& pixels, Interval channels) {
      for (size_t i = 0; i < pixels.size() && is_bounded; ++i) {
        const float size = kernels_->greatest_magnitude(pixels[i], channels.count);
        is_bounded = size <= kGreatestInput;
        sizes[i] = std::max(sizes[i], size);
      }
    });
    if (!is_bounded) return false;
    const float least = std::ranges::max(sizes) / kMostContrast;
    for (int64_t y = 0; y < tile_height(corner); ++y) {
      for (int64_t x = 0; x < tile_width(corner); ++x) {
        float greatest = 0;
        for (int64_t tap = 0; tap < kTaps; ++tap)
          greatest = std::max(greatest, sizes[((y + (tap / 3)) * kTileInputs) + x + (tap % 3)]);
        if (greatest < least) return false;
      }
    }
    return true;
  }

  void multiply(const Task& task, Interval columns, int64_t chunk) const {
    const Interval channels = part_of(channels_, chunk_, chunk);
    const int64_t width = round_up(columns.count, kernels_->lanes);
    WinogradProduct step{.tiles = task.tiles.count,
                         .columns = columns.count,
                         .depth = channels.count,
                         .input = input_of(task, chunk, 0),
                         .scratch = task.call.scratch<float>(task.scratch + transformed_offset_),
                         .sums = sums_of(task, 0),
                         .accumulate = chunk > 0};
    const float* panel = nullptr;
    if (product_.packed != nullptr) {
      panel = product_.panels_at(task.group, columns.first);
      step.weights = panel + (channels.first * width);
      step.tap_stride = channels_ * width;
    } else {
      panel = product_.weights_at(task.call, task.group, columns.first, 0).data;
      auto* taps = task.call.scratch<float>(task.scratch + taps_offset_);
      step.weights = taps;
      step.tap_stride = (channels.count + 1) * width;
      for (int64_t tap = 0; tap < kTaps; ++tap) {
        kernels_->pack(product_.weights_at(task.call, task.group, columns.first, (tap * channels_) + channels.first),
                       columns.count, channels.count, taps + (tap * step.tap_stride));
      }
    }
    // Packed or not, the next panel's weights follow this one's; each chunk fetches its share of them.
    step.prefetch =
        reinterpret_cast<uintptr_t>(panel) + (sizeof(float) * width * (product_.depth + (kTaps * channels.first)));
    kernels_->winograd_multiply(step);
  }

  void transform_output(const Task& task, Interval columns, int64_t tile) const {
    const Corner corner = corner_of(task.tiles.first + tile);
    const int64_t channel = (task.group * product_.columns) + columns.first;
    const int64_t offset = (first_pixel(corner) * product_.output_row_stride) + channel;
    kernels_->winograd_output(sums_of(task, tile), {.height = tile_height(corner),
                                                    .width = tile_width(corner),
                                                    .columns = columns.count,
                                                    .output = task.call.operand<float>(operation::kProduct) + offset,
                                                    .row_pixels = image_.window[1].output,
                                                    .finish = finish_of(product_.epilogue, task.call, channel, offset,
                                                                        product_.output_row_stride)});
    const int64_t pitch = product_.output_row_stride;
    for (int64_t y = 0; product_.epilogue.is_late() && y < tile_height(corner); ++y) {
      meet_late_residual(*kernels_, product_.epilogue, task.call, offset + (y * image_.window[1].output * pitch), pitch,
                         tile_width(corner), columns.count);
    }
  }

  void convolve_directly(const Task& task, Interval columns, int64_t tile) const {
    const Corner corner = corner_of(task.tiles.first + tile);
    for (int64_t y = 0; y < tile_height(corner); ++y) {
      const Interval pixels{first_pixel(corner) + (y * image_.window[1].output), tile_width(corner)};
      direct_.multiply(task.call, {task.group, pixels, columns},
                       task.call.scratch<std::byte>(task.scratch + direct_offset_));
    }
  }

  void run_task(const Task& task) const {
    std::bitset<kMaxTiles> suits;
    for (int64_t tile = 0; tile < task.tiles.count; ++tile) suits[tile] = transform_input(task, tile);
    for (int64_t first = task.columns.first; first < task.columns.end(); first += kernels_->panel_columns) {
      const Interval columns{first, std::min(kernels_->panel_columns, task.columns.end() - first)};
      for (int64_t chunk = 0; chunk < chunks_ && suits.any(); ++chunk) multiply(task, columns, chunk);
      for (int64_t tile = 0; tile < task.tiles.count; ++tile)
        suits[tile] ? transform_output(task, columns, tile) : convolve_directly(task, columns, tile);
    }
  }

  const KernelTable* kernels_;
  Product product_;
  Direct direct_;
  ImageShape image_;
  int64_t channels_;  // of all the slices under an output
  int64_t tiles_down_, tiles_across_, tiles_;
  int64_t chunk_, chunks_;
  int threads_;
  int64_t block_tiles_ = 0, block_columns_ = 0;
  double cycles_ = std::numeric_limits<double>::infinity();  // of the busiest thread
  int64_t input_point_stride_ = 0, sums_point_stride_ = 0;
  ScratchLayout layout_;  // of one thread; the transformed input comes first
  int64_t sums_offset_ = 0, transformed_offset_ = 0, taps_offset_ = 0, direct_offset_ = 0;
};

}  // namespace

std::unique_ptr<Launch> launch_winograd(const Machine& machine, const Product& product) {
  if (!fits(product)) return nullptr;
  const Winograd winograd(machine, product);
  if (!winograd.pays()) return nullptr;
  return launch_of(product.name("winograd"), winograd.workspace_bytes(), winograd);
}

}  // namespace keel::cpu
