// Depthwise convolution, alone or with the pointwise convolution before it, and convolution in small groups.
#include "backends/cpu/ops/depthwise.h"

#include "backends/cpu/ops/expanded_depthwise.h"
#include "backends/cpu/ops/operations.h"
#include "os/memory.h"

namespace keel::cpu {
namespace {

constexpr Window kOneSlice{.input = 1, .output = 1, .taps = 1, .stride = 1, .dilation = 1};

std::unique_ptr<Launch> launch_depthwise(const Machine& machine, const operation::DepthwiseConv& op, const Window& deep,
                                         const float* constant_weights, int64_t group, SymbolValues symbols) {
  const Window down = evaluate(op.window[0], symbols);
  const Window across = evaluate(op.window[1], symbols);
  const int64_t channels = op.channels;
  const int64_t slice_floats = down.input * across.input * channels;
  const int64_t slice_weights = down.taps * across.taps * channels;
  const int64_t stretch = even_part(across.output, 256, 4);
  const int64_t stretches = ceil_div(across.output, stretch);
  const Split split(machine, op.batch.evaluate(symbols) * deep.output * down.output * stretches,
                    static_cast<double>(stretch * ceil_div(channels, machine.kernels->lanes) * deep.taps * down.taps *
                                        across.taps * group));
  return launch_of(group == 1 ? "depthwise" : "grouped", 0, [=, epilogue = op.epilogue](const Call& call) {
    const os::FloatModeScope mode(os::FloatMode::FlushSubnormals);
    const float* weights = constant_weights != nullptr ? constant_weights : call.operand<float>(operation::kWeights);
    split.run(call.team, [&](int64_t first, int64_t end, int /*seat*/) {
      for (int64_t item = first; item < end; ++item) {
        const Interval pixels = part_of(across.output, stretch, item % stretches);
        const int64_t y = item / stretches;
        const int64_t offset = y * across.output * channels;
        const int64_t z = y / down.output % deep.output;
        const auto [first_tap, taps] = deep.taps_inside(z);
        const int64_t slice = (y / down.output / deep.output * deep.input) +
                              (taps > 0 ? (z * deep.stride) - deep.pad + (first_tap * deep.dilation) : 0);
        DepthwiseRow row =
            row_at({down, across}, y % down.output, call.operand<float>(operation::kInput) + (slice * slice_floats), 0,
                   channels, weights + (first_tap * slice_weights), group * channels);
        row.tap_slices = taps;
        row.input_slice_step = deep.dilation * slice_floats;
        row.weight_slice_step = slice_weights;
        row.stride = channels;
        row.group = group;
        row.first = pixels.first;
        row.end = pixels.end();
        row.output = call.operand<float>(operation::kProduct) + offset;
        row.finish = finish_of(epilogue, call, 0, offset, channels);
        machine.kernels->depthwise(row);
        meet_late_residual(*machine.kernels, epilogue, call, offset + (pixels.first * channels), 0, 1,
                           pixels.count * channels);
      }
    });
  });
}

// A task is a band of output rows by a block of channels. It expands the input under them into memory that stays in its
// second-level cache; the rows that two bands share are expanded by both.
class Expanded {
 public:
  Expanded(const Machine& machine, const ExpandedDepthwise& op, const float* packed, SymbolValues symbols)
      : machine_(machine),
        op_(op),
        window_{evaluate(op.depthwise.window[0], symbols), evaluate(op.depthwise.window[1], symbols)},
        packed_(packed) {
    const auto& [down, across] = window_;
    const int64_t channels = op.depthwise.channels;
    const int64_t panel = machine.kernels->panel_columns;
    const int64_t batch = op.depthwise.batch.evaluate(symbols);
    const int64_t pixels = down.input * across.input;
    threads_ =
        machine.threads_for(static_cast<double>(batch * pixels * packed_size(machine, channels, op.in_channels + 16)) /
                            static_cast<double>(2 * machine.kernels->lanes));
    const int64_t columns = std::min(channels, std::max<int64_t>(panel, 32));
    bands_ = Bands(machine, threads_, window_, batch, channels, columns);
    layout_.add<float>(bands_.input_pixels * columns);
    panels_offset_ = layout_.add<float>(packed != nullptr ? 0 : packed_size(machine, columns, op.in_channels));
  }

  [[nodiscard]] int64_t workspace_bytes() const { return threads_ * layout_.bytes(); }

  void operator()(const Call& call) const {
    const os::FloatModeScope mode(os::FloatMode::FlushSubnormals);
    call.team.run(bands_.grid.tasks(), threads_,
                  [&](int64_t task, int seat) { run_task(call, bands_.grid.task(task), seat * layout_.bytes()); });
  }

 private:
  using Op = ExpandedDepthwise;

  void expand(const Call& call, Interval pixels, Interval channels, int64_t scratch) const {
    const int64_t depth = op_.in_channels;
    const float* panels = advanced(packed_, channels.first * depth);
    if (panels == nullptr) {
      auto* packed = call.scratch<float>(scratch + panels_offset_);
      machine_.kernels->pack({call.operand<float>(operation::kWeights) + (channels.first * depth), depth, 1},
                             channels.count, depth, packed);
      panels = packed;
    }
    const float* input = call.operand<float>(operation::kInput) + (pixels.first * depth);
    multiply_block(
        *machine_.kernels,
        {.rows = pixels.count,
         .columns = channels.count,
         .depth = depth,
         .depth_block = weight_blocking(machine_, channels.count, depth).depth,
         .output = call.scratch<float>(scratch),
         .output_stride = channels.count,
         .finish = finish_of(op_.expansion, call, channels.first, 0, 0)},
        [&](Interval part) { return WeightBlock{{panels, depth}, part.first, channels.count * depth}; },
        DenseRows(input, depth));
  }

  void run_task(const Call& call, const TaskGrid::Task& task, int64_t scratch) const {
    const auto& [down, across] = window_;
    const auto& [image, rows, channels] = task;
    const Interval read = rows_under(down, rows);
    expand(call, {((image * down.input) + read.first) * across.input, read.count * across.input}, channels, scratch);
    const operation::DepthwiseConv& last = op_.depthwise;
    for (int64_t y = rows.first; y < rows.end(); ++y) {
      DepthwiseRow row = row_at(window_, y, call.scratch<float>(scratch), read.first, channels.count,
                                call.operand<float>(Op::kDepthwiseWeights) + channels.first, last.channels);
      row.output = call.operand<float>(Op::kOutput) + (((image * down.output) + y) * across.output * last.channels) +
                   channels.first;
      row.finish = {.scale = last.epilogue.scale,
                    .bias = advanced(call.operand<float>(Op::kDepthwiseBias), channels.first),
                    .activation = last.epilogue.activation};
      machine_.kernels->depthwise(row);
    }
  }

  Machine machine_;
  Op op_;
  std::array<Window, 2> window_;
  const float* packed_;  // null if the weights come with each run
  int threads_ = 1;
  Bands bands_;
  ScratchLayout layout_;  // of one thread; the expanded rows come first
  int64_t panels_offset_ = 0;
};

}  // namespace

DepthwiseRow row_at(const std::array<Window, 2>& window, int64_t y, const float* input, int64_t first_row,
                    int64_t channels, const float* weights, int64_t stride) {
  const auto& [down, across] = window;
  const auto [first_tap, taps] = down.taps_inside(y);
  const int64_t input_y = taps > 0 ? (y * down.stride) - down.pad + (first_tap * down.dilation) - first_row : 0;
  return {.input = input + (input_y * across.input * channels),
          .weights = weights + (first_tap * across.taps * stride),
          .tap_rows = taps,
          .input_row_step = down.dilation * across.input * channels,
          .channels = channels,
          .stride = stride,
          .window = across,
          .end = across.output};
}

Interval rows_under(const Window& down, Interval rows) {
  const int64_t top = (rows.first * down.stride) - down.pad;
  const int64_t first = std::clamp<int64_t>(top, 0, down.input);
  return {first, std::clamp<int64_t>(top + down.reach(rows.count), 0, down.input) - first};
}

Bands::Bands(const Machine& machine, int threads, const std::array<Window, 2>& window, int64_t batch, int64_t channels,
             int64_t columns) {
  const auto& [down, across] = window;
  const int64_t least = down.reach(1);
  const int64_t fitting =
      machine.level2_bytes / 3 / int64_t{sizeof(float)} / columns / std::max<int64_t>(across.input, 1);
  int64_t band = even_part(down.output, std::max(((fitting - least) / down.stride) + 1, least));
  grid = {batch, down.output, channels, band, columns};
  while (grid.tasks() < int64_t{4} * threads && grid.tasks() % threads != 0 && band > 2 * least)
    grid.block_rows = band = ceil_div(band, 2);
  input_pixels = std::min(down.reach(band), down.input) * across.input;
}

std::unique_ptr<Kernel> make_kernel(const Machine& machine, const operation::DepthwiseConv& op, const float* weights,
                                    const operation::WindowAxis& deep) {
  ensure_float32(op.dtype);
  std::shared_ptr<float> copy;
  if (weights != nullptr) {
    const int64_t count = deep.taps * op.window[0].taps * op.window[1].taps * op.channels;
    copy = std::static_pointer_cast<float>(os::allocate(count * int64_t{sizeof(float)}));
    std::copy_n(weights, count, copy.get());
  }
  return kernel_of([=](SymbolValues symbols) {
    return launch_depthwise(machine, op, evaluate(deep, symbols), copy.get(), 1, symbols);
  });
}

std::unique_ptr<Kernel> make_small_groups_kernel(const Machine& machine, const operation::Conv& op,
                                                 const float* weights) {
  const int64_t group = op.in_channels;
  const int64_t lanes = machine.kernels->lanes;
  if (weights == nullptr || op.groups == 1 || op.out_channels != group || group == lanes || lanes % group != 0)
    return nullptr;
  const operation::DepthwiseConv form{op.dtype, op.batch, op.groups * group, op.window, op.epilogue};
  const int64_t lines = op.window[0].taps * op.window[1].taps * group;
  const auto copy = std::static_pointer_cast<float>(os::allocate(lines * form.channels * int64_t{sizeof(float)}));
  machine.kernels->transpose(weights, lines, copy.get(), form.channels, form.channels, lines);
  return kernel_of(
      [=](SymbolValues symbols) { return launch_depthwise(machine, form, kOneSlice, copy.get(), group, symbols); });
}

std::unique_ptr<Kernel> make_kernel(const Machine& machine, const ExpandedDepthwise& op, const float* weights) {
  const auto packed = pack_weights(machine, {weights, op.in_channels, 1}, 1, op.depthwise.channels, op.in_channels);
  return kernel_of([=](SymbolValues symbols) {
    const Expanded expanded(machine, op, packed.get(), symbols);
    return launch_of(formatted("expanded depthwise {}x{}", op.depthwise.channels, op.in_channels),
                     expanded.workspace_bytes(), expanded);
  });
}

}  // namespace keel::cpu
