// Depthwise convolution of bytes, on the float32 kernel, which is exact for such small numbers. A task widens the input
// under its band once, less the padding value, so that the padding is zero.
#include <bit>
#include <vector>

#include "backends/cpu/ops/depthwise.h"
#include "backends/cpu/ops/integer.h"

namespace keel::cpu {
namespace {

using operation::IntegerProduct;

// A float that is this plus a whole number under 2^22 has that number added to its bits, so the sums need no
// conversion. That many products of 255 by 255 stay under it.
constexpr float kBias = 0x1.8p23F;
constexpr auto kBiasBits = std::bit_cast<uint32_t>(kBias);
constexpr int64_t kMostTaps = 64;

class IntegerDepthwise {
 public:
  IntegerDepthwise(const Machine& machine, const IntegerProblem& problem, int64_t batch, const int8_t* weights)
      : machine_(machine),
        problem_(problem),
        taps_(problem.images.window[0].taps * problem.images.window[1].taps),
        weights_(weights) {
    const auto& [down, across] = problem.images.window;
    const int64_t lanes = machine.kernels->lanes;
    threads_ = machine.threads_for(static_cast<double>(problem.pixels * ceil_div(problem.channels, lanes)) *
                                   static_cast<double>(taps_ + 4));
    // The input of one output row fills about half of the first-level cache.
    const int64_t fitting = machine.level1_bytes / 8 / down.taps / std::max<int64_t>(across.input, 1);
    width_ = even_part(problem.channels, std::max<int64_t>(fitting / lanes * lanes, 32), lanes);
    bands_ = Bands(machine, threads_, problem.images.window, batch, problem.channels, width_);
    layout_.add<float>(bands_.input_pixels * width_);
    weights_offset_ = layout_.add<float>(taps_ * width_);
    bias_offset_ = layout_.add<float>(width_);
    offsets_offset_ = layout_.add<int32_t>(width_);
    sums_offset_ = layout_.add<int32_t>(across.output * width_);
    part_offset_ = layout_.add<float>(taps_ > kMostTaps ? across.output * width_ : 0);
  }

  [[nodiscard]] int64_t workspace_bytes() const { return threads_ * layout_.bytes(); }

  void operator()(const Call& call) const {
    const os::FloatModeScope mode(os::FloatMode::FlushSubnormals);
    call.team.run(bands_.grid.tasks(), threads_,
                  [&](int64_t task, int seat) { run_task(call, bands_.grid.task(task), seat * layout_.bytes()); });
  }

 private:
  // Widens the weights, and makes the offsets undo the bias and the shift of the input.
  void prepare(const Call& call, Interval channels, int64_t scratch) const {
    auto* weights = call.scratch<float>(scratch + weights_offset_);
    const int8_t* bytes = weights_ != nullptr ? weights_ : call.operand<int8_t>(operation::kWeights);
    machine_.integers->widen({.data = reinterpret_cast<const uint8_t*>(bytes + channels.first),
                              .channels = channels.count,
                              .pixel_stride = problem_.channels,
                              .is_signed = true},
                             {0, taps_, weights, width_});
    std::fill_n(call.scratch<float>(scratch + bias_offset_), width_, kBias);
    auto* offsets = call.scratch<uint32_t>(scratch + offsets_offset_);
    const uint32_t* given = call.operand<uint32_t>(IntegerProduct::kOffsets) + channels.first;
    for (int64_t i = 0; i < channels.count; ++i) offsets[i] = given[i] - (taps_ > kMostTaps ? 0 : kBiasBits);

    const ByteImages& images = problem_.images;
    const uint32_t padding = images.is_signed ? static_cast<int8_t>(images.padding) : images.padding;
    const int8_t* zero_points = call.operand<int8_t>(IntegerProduct::kWeightZeroPoints);
    if (padding == 0 && !problem_.has_zero_points) return;
    for (int64_t tap = 0; tap < taps_; ++tap, weights += width_) {
      for (int64_t i = 0; i < channels.count; ++i) {
        if (problem_.has_zero_points) weights[i] -= zero_points[channels.first + i];
        offsets[i] += padding * static_cast<int32_t>(weights[i]);
      }
    }
  }

  // For a large window: a stretch of a row of its taps at a time.
  void sum_in_parts(const DepthwiseRow& whole, float* part_sums) const {
    const int64_t count = whole.end * width_;
    auto* sums = reinterpret_cast<uint32_t*>(whole.output);
    std::fill_n(sums, count, 0);
    for (int64_t y = 0; y < whole.tap_rows; ++y) {
      for (int64_t x = 0; x < whole.window.taps; x += kMostTaps) {
        DepthwiseRow part = whole;
        part.input += y * whole.input_row_step;
        part.weights += ((y * whole.window.taps) + x) * width_;
        part.tap_rows = 1;
        part.window.pad -= x * whole.window.dilation;
        part.window.taps = std::min(kMostTaps, whole.window.taps - x);
        part.output = part_sums;
        machine_.kernels->depthwise(part);
        for (int64_t i = 0; i < count; ++i) sums[i] += std::bit_cast<uint32_t>(part_sums[i]) - kBiasBits;
      }
    }
  }

  void run_task(const Call& call, const TaskGrid::Task& task, int64_t scratch) const {
    const auto& [image, rows, channels] = task;
    ByteImages images = problem_.images_at(call, channels.first);
    images.channels = channels.count;
    const auto& [down, across] = images.window;
    const Interval read = rows_under(down, rows);
    auto* input = call.scratch<float>(scratch);
    machine_.integers->widen(
        images, {((image * down.input) + read.first) * across.input, read.count * across.input, input, width_});
    prepare(call, channels, scratch);
    IntegerFinish finish = problem_.finish_of(call, channels, call.scratch<int32_t>(scratch + sums_offset_), width_);
    finish.offsets = call.scratch<int32_t>(scratch + offsets_offset_);
    for (int64_t y = rows.first; y < rows.end(); ++y) {
      DepthwiseRow row =
          row_at(images.window, y, input, read.first, width_, call.scratch<float>(scratch + weights_offset_), width_);
      row.output = call.scratch<float>(scratch + sums_offset_);
      row.finish.bias = call.scratch<float>(scratch + bias_offset_);
      taps_ > kMostTaps ? sum_in_parts(row, call.scratch<float>(scratch + part_offset_))
                        : machine_.kernels->depthwise(row);
      problem_.aim(finish, call, {((image * down.output) + y) * across.output, across.output}, channels.first);
      machine_.integers->finish(finish);
    }
  }

  Machine machine_;
  IntegerProblem problem_;
  int64_t taps_;
  const int8_t* weights_;  // null if they come with each run
  int threads_ = 1;
  int64_t width_ = 0;  // a task's channels, in whole vectors
  Bands bands_;
  ScratchLayout layout_;  // of one thread; the widened input comes first
  int64_t weights_offset_ = 0, bias_offset_ = 0, offsets_offset_ = 0, sums_offset_ = 0, part_offset_ = 0;
};

}  // namespace

std::unique_ptr<Kernel> make_depthwise_kernel(const Machine& machine, const IntegerProduct& op, const int8_t* weights) {
  const int64_t count = weights != nullptr ? op.conv.window[0].taps * op.conv.window[1].taps * op.conv.groups : 0;
  return kernel_of([=, copy = std::vector<int8_t>(weights, weights + count)](SymbolValues symbols) {
    const IntegerDepthwise depthwise(machine, IntegerProblem(op, symbols), op.conv.batch.evaluate(symbols),
                                     copy.empty() ? nullptr : copy.data());
    return launch_of("int8 depthwise", depthwise.workspace_bytes(), depthwise);
  });
}

}  // namespace keel::cpu
