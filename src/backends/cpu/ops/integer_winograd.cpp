// A 3x3 convolution of bytes by Winograd's F(2x2, 3x3), for processors on which 16-bit products are nearly as quick as
// 8-bit ones. The weights are transformed at four times their value, which keeps them whole, so the sums are exact.
// A task is a band of rows of tiles by a block of columns; it transforms its input once and takes it through each
// panel.
#include <array>
#include <vector>

#include "backends/cpu/device/weight_pool.h"
#include "backends/cpu/ops/gemm.h"
#include "backends/cpu/ops/integer.h"
#include "os/memory.h"

namespace keel::cpu {
namespace {

using operation::IntegerProduct;

constexpr int64_t kPoints = 16;
constexpr int64_t kTaps = 9;
// Between points, so that a tile's do not fall in one set of the cache.
constexpr int64_t kPointPadding = 32;
// Every vector width divides a whole number of these.
constexpr int64_t kChannelStep = 32;

bool suits(const IntegerProduct& op) {
  // Transformed weights take 3.6 times the room. Larger layers have few pixels, and would wait for them.
  constexpr int64_t kMostChannelPairs = int64_t{1} << 17;
  // Four times the greatest sum must fit 32 bits.
  constexpr int64_t kMostInChannels = 1024;
  const operation::Conv& conv = op.conv;
  return conv.groups == 1 && !op.has_weight_zero_points && conv.in_channels % kChannelStep == 0 &&
         conv.in_channels <= kMostInChannels && conv.in_channels * conv.out_channels <= kMostChannelPairs &&
         std::ranges::all_of(conv.window, [](const operation::WindowAxis& axis) {
           return axis.taps == 3 && axis.stride == 1 && axis.dilation == 1 && axis.output != 1;
         });
}

// From one column's [taps, channels] to its row at each point.
void transform_weights(const int8_t* weights, int64_t channels, int16_t* points, int64_t point_stride) {
  using Run = std::array<int16_t, kChannelStep>;
  const auto transformed = [](const Run& a, const Run& b, const Run& c) {
    std::array<Run, 4> result{};
    for (size_t i = 0; i < kChannelStep; ++i) {
      result[0][i] = static_cast<int16_t>(2 * a[i]);
      result[1][i] = static_cast<int16_t>(a[i] + b[i] + c[i]);
      result[2][i] = static_cast<int16_t>(a[i] - b[i] + c[i]);
      result[3][i] = static_cast<int16_t>(2 * c[i]);
    }
    return result;
  };
  for (int64_t first = 0; first < channels; first += kChannelStep) {
    std::array<Run, kTaps> taps{};
    for (int64_t tap = 0; tap < kTaps; ++tap)
      std::copy_n(weights + (tap * channels) + first, kChannelStep, taps[tap].begin());
    const std::array rows{transformed(taps[0], taps[1], taps[2]), transformed(taps[3], taps[4], taps[5]),
                          transformed(taps[6], taps[7], taps[8])};
    for (int64_t x = 0; x < 4; ++x) {
      const std::array<Run, 4> column = transformed(rows[0][x], rows[1][x], rows[2][x]);
      for (int64_t y = 0; y < 4; ++y) std::ranges::copy(column[y], points + (((4 * y) + x) * point_stride) + first);
    }
  }
}

// For each panel of columns, that panel at each point.
std::shared_ptr<int8_t> pack_points(const Machine& machine, const operation::Conv& conv, const int8_t* weights) {
  const int64_t panel = machine.integers->panel_columns;
  const int64_t channels = conv.in_channels;
  const int64_t depth = 2 * channels;  // in bytes
  const int64_t bytes = kPoints * round_up(conv.out_channels, machine.kernels->lanes) * depth;
  const std::shared_ptr<void> packed = os::allocate(bytes);
  auto* to = static_cast<int8_t*>(packed.get());
  std::vector<int16_t> points(kPoints * panel * channels);
  for (int64_t first = 0; first < conv.out_channels; first += panel) {
    const int64_t count = std::min(panel, conv.out_channels - first);
    for (int64_t i = 0; i < count; ++i)
      transform_weights(weights + ((first + i) * kTaps * channels), channels, &points[i * channels], panel * channels);
    for (int64_t point = 0; point < kPoints; ++point, to += round_up(count, machine.kernels->lanes) * depth)
      machine.integers->pack(reinterpret_cast<int8_t*>(&points[point * panel * channels]), count, depth, depth, to);
  }
  return std::static_pointer_cast<int8_t>(machine.weights->share(packed, bytes));
}

class IntegerWinograd {
 public:
  IntegerWinograd(const Machine& machine, const IntegerProblem& problem, int64_t batch, const int8_t* packed)
      : machine_(machine), problem_(problem), packed_(packed), across_(ceil_div(problem.images.window[1].output, 2)) {
    constexpr int64_t kTilesInBand = 56;
    const int64_t panel = machine.integers->panel_columns;
    const int64_t channels = problem.images.channels;
    const int64_t down = ceil_div(problem.images.window[0].output, 2);
    threads_ = machine.threads_for(static_cast<double>(batch * down * across_ * kPoints * problem.channels) *
                                   static_cast<double>(channels) / static_cast<double>(3 * machine.kernels->lanes));
    const int64_t rows = even_part(down, std::max<int64_t>(kTilesInBand / across_, 1));
    grid_ = {batch, down, problem.channels, rows, round_up(problem.channels, panel)};
    // Each block of columns transforms the input again, which costs about as much as two more panels.
    while (threads_ > 1 && grid_.tasks() < int64_t{8} * threads_ && grid_.block_columns > 2 * panel &&
           (grid_.tasks() < int64_t{2} * threads_ || grid_.tasks() % threads_ != 0))
      grid_.block_columns = round_up(grid_.block_columns / 2, panel);
    input_stride_ = (rows * across_ * channels) + kPointPadding;
    products_stride_ = (rows * across_ * panel) + (kPointPadding / 2);
    layout_.add<int16_t>(kPoints * input_stride_);
    products_offset_ = layout_.add<int32_t>(kPoints * products_stride_);
    sums_offset_ = layout_.add<int32_t>(4 * rows * across_ * panel);
    padding_offset_ = layout_.add<uint8_t>(channels);
  }

  [[nodiscard]] int64_t workspace_bytes() const { return threads_ * layout_.bytes(); }

  void operator()(const Call& call) const {
    const os::FloatModeScope mode(os::FloatMode::FlushSubnormals);
    call.team.run(grid_.tasks(), threads_, [&](int64_t index, int seat) {
      const TaskGrid::Task task = grid_.task(index);
      const int64_t scratch = seat * layout_.bytes();
      const int64_t panel = machine_.integers->panel_columns;
      transform_input(call, task, scratch);
      for (int64_t first = task.columns.first; first < task.columns.end(); first += panel) {
        const Interval columns{first, std::min(panel, task.columns.end() - first)};
        multiply(call, task.rows.count * across_, columns, scratch);
        finish(call, task, columns, scratch);
      }
    });
  }

 private:
  void transform_input(const Call& call, const TaskGrid::Task& task, int64_t scratch) const {
    const ByteImages images = problem_.images_at(call, 0);
    const auto& [down, across] = images.window;
    auto* padding = call.scratch<uint8_t>(scratch + padding_offset_);
    std::fill_n(padding, images.channels, images.padding);
    ByteTile tile{.channels = images.channels,
                  .is_signed = images.is_signed,
                  .points = call.scratch<int16_t>(scratch),
                  .point_stride = input_stride_};
    for (int64_t top = (2 * task.rows.first) - down.pad; top < (2 * task.rows.end()) - down.pad; top += 2) {
      for (int64_t left = -across.pad; left < (2 * across_) - across.pad; left += 2, tile.points += images.channels) {
        auto* pixel = tile.pixels.data();
        for (int64_t y = top; y < top + 4; ++y) {
          for (int64_t x = left; x < left + 4; ++x) {
            const bool inside = y >= 0 && y < down.input && x >= 0 && x < across.input;
            const int64_t index = (((task.matrix * down.input) + y) * across.input) + x;
            *pixel++ = inside ? images.data + (index * images.pixel_stride) : padding;
          }
        }
        machine_.integers->transform_bytes(tile);
      }
    }
  }

  void multiply(const Call& call, int64_t tiles, Interval columns, int64_t scratch) const {
    const int64_t depth = 2 * problem_.images.channels;
    const int64_t panel = machine_.integers->panel_columns;
    const int64_t width = round_up(columns.count, machine_.kernels->lanes);
    IntegerStrip strip{.columns = columns.count,
                       .depth = depth,
                       .input_stride = depth,
                       .weights = packed_ + (kPoints * columns.first * depth),
                       .sums_stride = panel,
                       .prefetch_step = std::min<int64_t>(ceil_div(4 * width, ceil_div(tiles, kStripRows)), 64)};
    for (int64_t point = 0; point < kPoints; ++point, strip.weights += width * depth) {
      // Between them, the strips fetch the next point's weights.
      strip.prefetch = reinterpret_cast<uintptr_t>(strip.weights) + (width * depth);
      for (int64_t tile = 0; tile < tiles; tile += strip.rows, strip.prefetch += strip.prefetch_step * depth / 4) {
        strip.rows = next_strip_rows(tiles - tile);
        strip.input = call.scratch<uint8_t>(scratch) + (2 * point * input_stride_) + (tile * depth);
        strip.sums = call.scratch<int32_t>(scratch + products_offset_) + (point * products_stride_) + (tile * panel);
        machine_.integers->multiply_shorts(strip);
      }
    }
  }

  void finish(const Call& call, const TaskGrid::Task& task, Interval columns, int64_t scratch) const {
    const int64_t panel = machine_.integers->panel_columns;
    const int64_t height = problem_.images.window[0].output;
    const int64_t width = problem_.images.window[1].output;
    auto* sums = call.scratch<int32_t>(scratch + sums_offset_);
    for (int64_t row = 0; row < task.rows.count; ++row) {
      machine_.integers->transform_sums(
          {.points = call.scratch<int32_t>(scratch + products_offset_) + (row * across_ * panel),
           .point_stride = products_stride_,
           .tiles = across_,
           .columns = columns.count,
           .sums = sums + (2 * row * width * panel),
           .width = width});
    }
    const int64_t top = 2 * task.rows.first;
    IntegerFinish job = problem_.finish_of(call, columns, sums, panel);
    problem_.aim(job, call,
                 {((task.matrix * height) + top) * width, std::min(2 * task.rows.count, height - top) * width},
                 columns.first);
    machine_.integers->finish(job);
  }

  Machine machine_;
  IntegerProblem problem_;
  const int8_t* packed_;
  int64_t across_;  // tiles in a row
  int threads_ = 1;
  TaskGrid grid_;
  int64_t input_stride_ = 0, products_stride_ = 0;  // between points
  ScratchLayout layout_;                            // of one thread; the transformed input comes first
  int64_t products_offset_ = 0, sums_offset_ = 0, padding_offset_ = 0;
};

}  // namespace

std::unique_ptr<Kernel> make_winograd_kernel(const Machine& machine, const IntegerProduct& op, const int8_t* weights) {
  if (machine.integers->multiply_shorts == nullptr || weights == nullptr || !suits(op)) return nullptr;
  return kernel_of([=, packed = pack_points(machine, op.conv, weights)](SymbolValues symbols) {
    const IntegerProblem problem(op, symbols);
    const IntegerWinograd winograd(machine, problem, op.conv.batch.evaluate(symbols), packed.get());
    return launch_of(
        formatted("int8 winograd 1x{}x{}x{}", problem.pixels, problem.channels, kTaps * op.conv.in_channels),
        winograd.workspace_bytes(), winograd);
  });
}

}  // namespace keel::cpu
