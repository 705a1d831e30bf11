// An IntegerProduct as a matrix product for each group. A task is a block of rows by a block of columns, whose weights
// stay in the second-level cache. Each strip of rows is gathered if need be, multiplied, and finished at once.
#include "backends/cpu/ops/integer.h"

#include <numeric>
#include <optional>

#include "backends/cpu/device/weight_pool.h"
#include "backends/cpu/ops/gemm.h"
#include "os/memory.h"

namespace keel::cpu {
namespace {

using operation::IntegerProduct;

// The packed weights of all groups, then the marks of their panels if the kernels want any, then for a signed input
// each channel's sum.
struct PackedLayout {
  PackedLayout(const Machine& machine, const operation::Conv& conv)
      : groups(conv.groups),
        columns(conv.out_channels),
        depth(conv.window[0].taps * conv.window[1].taps * conv.in_channels),
        padded_depth(round_up(depth, machine.integers->depth_multiple)),
        group_bytes(checked_mul(round_up(columns, machine.kernels->lanes), padded_depth)),
        panel_marks(machine.integers->mark_weights != nullptr ? mark_words(padded_depth) : 0),
        group_marks(ceil_div(columns, machine.integers->panel_columns) * panel_marks),
        has_sums(conv.dtype == DType::I8) {}

  [[nodiscard]] int64_t marks_offset() const { return checked_mul(groups, group_bytes); }
  [[nodiscard]] int64_t sums_offset() const { return marks_offset() + (groups * group_marks * 8); }
  [[nodiscard]] int64_t bytes() const { return sums_offset() + (has_sums ? groups * columns * 4 : 0); }

  void pack(const IntegerTable& kernels, const int8_t* weights, int8_t* to) const {
    auto* marks = reinterpret_cast<uint64_t*>(to + marks_offset());
    for (int64_t group = 0; group < groups; ++group) {
      int8_t* panels = to + (group * group_bytes);
      kernels.pack(weights + (group * columns * depth), columns, depth, padded_depth, panels);
      if (panel_marks > 0) kernels.mark_weights(panels, columns, padded_depth, marks + (group * group_marks));
    }
    auto* sums = reinterpret_cast<uint32_t*>(to + sums_offset());
    for (int64_t channel = 0; has_sums && channel < groups * columns; ++channel, weights += depth)
      sums[channel] = std::accumulate(weights, weights + depth, uint32_t{0});
  }

  int64_t groups, columns, depth, padded_depth, group_bytes;
  int64_t panel_marks, group_marks;  // in words
  bool has_sums;
};

class IntegerGemm {
 public:
  IntegerGemm(const Machine& machine, const IntegerProblem& problem, const PackedLayout& weights, const int8_t* packed)
      : kernels_(machine.integers), problem_(problem), weights_(weights), packed_(packed) {
    const int64_t panel = kernels_->panel_columns;
    const int64_t strip = kernels_->strip_rows;
    const int64_t depth = weights.padded_depth;
    gathers_ = !kernels_->reads_in_place || !is_pointwise(problem.images.window) || problem.images.is_signed ||
               problem.has_zero_points || depth != weights.depth;
    // A quarter of the second-level cache each for a block of weights and the next, and a third of the first for sums.
    const int64_t most_columns = std::min(machine.level2_bytes / 4 / depth, machine.level1_bytes / 3 / 4 / strip);
    const double cycles = static_cast<double>(weights.groups * std::max<int64_t>(problem.pixels, 3) * weights.columns) *
                          (0.3 + (static_cast<double>(depth) / static_cast<double>(kernels_->products_per_cycle)));
    threads_ = machine.threads_for(cycles);
    grid_ = {.batch = weights.groups,
             .rows = problem.pixels,
             .columns = weights.columns,
             .block_rows = even_part(problem.pixels, 384, strip),
             .block_columns = even_part(weights.columns, std::max<int64_t>(most_columns / panel, 1) * panel, panel)};
    grid_.share(threads_, strip, panel);
    sums_stride_ = grid_.block_columns + 16;  // keeps rows out of each other's cache sets
    layout_.add<int32_t>(strip * sums_stride_);
    rows_offset_ = layout_.add<uint8_t>(gathers_ ? strip * gathered_bytes(depth) : 0);
    split_offset_ = layout_.add<uint8_t>(kernels_->splits_input ? strip * split_bytes(depth) : 0);
    marks_offset_ = layout_.add<uint64_t>(weights.panel_marks);
    totals_offset_ = layout_.add<int32_t>(strip);
    offsets_offset_ = layout_.add<int32_t>(weights.has_sums ? grid_.block_columns : 0);
  }

  [[nodiscard]] int64_t workspace_bytes() const {
    return (threads_ * layout_.bytes()) + (packed_ != nullptr ? 0 : weights_.bytes());
  }

  void operator()(const Call& call) const {
    const int8_t* packed = packed_;
    if (packed == nullptr) {
      auto* scratch = call.scratch<int8_t>(threads_ * layout_.bytes());
      weights_.pack(*kernels_, call.operand<int8_t>(operation::kWeights), scratch);
      packed = scratch;
    }
    // No sum is subnormal, but a residual or an activation's result may be.
    std::optional<os::FloatModeScope> mode;
    if (problem_.epilogue.has_residual || problem_.epilogue.activation.kind > ActivationKind::Clip)
      mode.emplace(os::FloatMode::FlushSubnormals);
    call.team.run(grid_.tasks(), threads_,
                  [&](int64_t task, int seat) { run_task(call, packed, grid_.task(task), seat); });
  }

 private:
  // A signed input was gathered with 128 added.
  const int32_t* offsets_for(const Call& call, const int8_t* packed, Interval channels, int64_t scratch) const {
    const int32_t* given = call.operand<int32_t>(IntegerProduct::kOffsets) + channels.first;
    if (!weights_.has_sums) return given;
    const uint32_t* sums = reinterpret_cast<const uint32_t*>(packed + weights_.sums_offset()) + channels.first;
    auto* offsets = call.scratch<int32_t>(scratch + offsets_offset_);
    for (int64_t i = 0; i < channels.count; ++i) offsets[i] = static_cast<int32_t>(given[i] - (128 * sums[i]));
    return offsets;
  }

  void run_task(const Call& call, const int8_t* packed, const TaskGrid::Task& task, int seat) const {
    const auto& [group, rows, columns] = task;
    const int64_t scratch = seat * layout_.bytes();
    const int64_t depth = weights_.padded_depth;
    const Interval channels{(group * weights_.columns) + columns.first, columns.count};
    const ByteImages images = problem_.images_at(call, group * problem_.images.channels);
    GatheredRows gathered{
        .data = call.scratch<uint8_t>(scratch + rows_offset_),
        .stride = gathered_bytes(depth),
        .totals = problem_.has_zero_points ? call.scratch<int32_t>(scratch + totals_offset_) : nullptr};
    IntegerStrip strip{.columns = columns.count,
                       .depth = depth,
                       .input = gathered.data,
                       .input_stride = gathers_ ? gathered.stride : images.pixel_stride,
                       .weights = packed + (group * weights_.group_bytes) + (columns.first * depth),
                       .sums = call.scratch<int32_t>(scratch),
                       .sums_stride = sums_stride_,
                       .weight_marks = reinterpret_cast<const uint64_t*>(packed + weights_.marks_offset()) +
                                       (group * weights_.group_marks) +
                                       (columns.first / kernels_->panel_columns * weights_.panel_marks),
                       .input_marks = call.scratch<uint64_t>(scratch + marks_offset_),
                       .split_input = call.scratch<uint8_t>(scratch + split_offset_)};
    IntegerFinish finish = problem_.finish_of(call, channels, strip.sums, sums_stride_);
    finish.offsets = offsets_for(call, packed, channels, scratch);
    // Between them, the strips fetch the block of weights that comes next.
    const int64_t strips = ceil_div(rows.count, kernels_->strip_rows);
    const bool has_next = columns.end() < weights_.columns;
    strip.prefetch = reinterpret_cast<uintptr_t>(strip.weights) + (has_next ? columns.count * depth : 0);
    strip.prefetch_step = has_next ? std::min<int64_t>(ceil_div(4 * kernels_->panel_columns, strips), 64) : 0;
    for (int64_t row = rows.first; row < rows.end(); row += strip.rows) {
      const int64_t left = rows.end() - row;
      strip.rows = kernels_->strip_rows == kStripRows ? next_strip_rows(left) : std::min(left, kernels_->strip_rows);
      if (gathers_) {
        gathered.first_pixel = row;
        gathered.rows = strip.rows;
        kernels_->gather(images, gathered);
      } else {
        strip.input = images.data + (row * images.pixel_stride);
      }
      kernels_->multiply(strip);
      strip.prefetch += strip.prefetch_step * (depth / 4) * ceil_div(columns.count, kernels_->panel_columns);
      problem_.aim(finish, call, {row, strip.rows}, channels.first);
      if (problem_.has_zero_points)
        kernels_->centre(finish, gathered.totals,
                         call.operand<int8_t>(IntegerProduct::kWeightZeroPoints) + channels.first);
      kernels_->finish(finish);
    }
  }

  const IntegerTable* kernels_;
  IntegerProblem problem_;
  PackedLayout weights_;
  const int8_t* packed_;  // null if the weights come with each run
  bool gathers_ = false;
  int threads_ = 1;
  TaskGrid grid_;
  int64_t sums_stride_ = 0;
  ScratchLayout layout_;  // of one thread
  int64_t rows_offset_ = 0, split_offset_ = 0, marks_offset_ = 0, totals_offset_ = 0, offsets_offset_ = 0;
};

}  // namespace

IntegerProblem::IntegerProblem(const IntegerProduct& op, SymbolValues symbols)
    : images{.window = {evaluate(op.conv.window[0], symbols), evaluate(op.conv.window[1], symbols)},
             .channels = op.conv.in_channels,
             .pixel_stride = op.conv.groups * op.conv.in_channels,
             .padding = static_cast<uint8_t>(op.padding),
             .is_signed = op.conv.dtype == DType::I8},
      channels(op.conv.groups * op.conv.out_channels),
      epilogue(op.conv.epilogue),
      grids(op.grids),
      has_zero_points(op.has_weight_zero_points) {
  const auto& [down, across] = images.window;
  const int64_t batch = op.conv.batch.evaluate(symbols);
  input_bytes = batch * down.input * across.input * images.pixel_stride;
  pixels = batch * down.output * across.output;
}

ByteImages IntegerProblem::images_at(const Call& call, int64_t channel) const {
  ByteImages placed = images;
  placed.data = call.operand<uint8_t>(operation::kInput) + channel;
  placed.end = call.operand<uint8_t>(operation::kInput) + input_bytes;
  return placed;
}

IntegerFinish IntegerProblem::finish_of(const Call& call, Interval columns, int32_t* sums, int64_t sums_stride) const {
  return {.columns = columns.count,
          .sums = sums,
          .sums_stride = sums_stride,
          .offsets = call.operand<int32_t>(IntegerProduct::kOffsets) + columns.first,
          .scales = advanced(call.operand<float>(IntegerProduct::kScales), columns.first),
          .bias = advanced(call.operand<float>(operation::kBias), columns.first),
          .stride = channels,
          .grids = grids,
          .activation = epilogue.activation};
}

void IntegerProblem::aim(IntegerFinish& finish, const Call& call, Interval rows, int64_t column) const {
  const auto element = [&](size_t operand, const Grid& grid) {
    return call.operand<std::byte>(operand) + (((rows.first * channels) + column) * (grid.is_quantised() ? 1 : 4));
  };
  finish.rows = rows.count;
  finish.residual = epilogue.has_residual ? element(operation::kResidual, grids.residual) : nullptr;
  finish.output = element(IntegerProduct::kOutput, grids.output);
}

IntegerBinder make_integer_gemm(const Machine& machine, const IntegerProduct& op, const int8_t* weights) {
  const PackedLayout layout(machine, op.conv);
  std::shared_ptr<int8_t> packed;
  if (weights != nullptr) {
    packed = std::static_pointer_cast<int8_t>(os::allocate(layout.bytes()));
    layout.pack(*machine.integers, weights, packed.get());
    packed = std::static_pointer_cast<int8_t>(machine.weights->share(packed, layout.bytes()));
  }
  return [=](SymbolValues symbols, int threads) {
    Machine limited = machine;
    limited.threads = threads;
    const IntegerProblem problem(op, symbols);
    const IntegerGemm gemm(limited, problem, layout, packed.get());
    return IntegerWork{formatted("int8 {} {}x{}x{}x{}", is_pointwise(problem.images.window) ? "gemm" : "conv",
                                 layout.groups, problem.pixels, layout.columns, layout.depth),
                       gemm.workspace_bytes(), gemm};
  };
}

std::unique_ptr<Kernel> make_kernel(const Machine& machine, const IntegerProduct& op, const int8_t* weights) {
  if (op.depthwise) return make_depthwise_kernel(machine, op, weights);
  if (std::unique_ptr<Kernel> winograd = make_winograd_kernel(machine, op, weights)) return winograd;
  return kernel_of([bind = make_integer_gemm(machine, op, weights), threads = machine.threads](SymbolValues symbols) {
    IntegerWork work = bind(symbols, threads);
    return launch_of(std::move(work.name), work.workspace_bytes, std::move(work.run));
  });
}

}  // namespace keel::cpu
