// A stretch of an output row is a weighted sum of shifted views of the padded rows under it.
#include "backends/cpu/ops/filter.h"

#include <vector>

#include "backends/cpu/ops/operations.h"

namespace keel::cpu {
namespace {

constexpr int64_t kFilterStretch = 512;

class Filter {
 public:
  Filter(const Machine& machine, const operation::Conv& op, std::shared_ptr<const std::vector<float>> weights,
         SymbolValues symbols)
      : kernels_(machine.kernels),
        weights_(std::move(weights)),
        epilogue_(op.epilogue),
        down_(evaluate(op.window[0], symbols)),
        across_(evaluate(op.window[1], symbols)),
        stretch_(std::min(across_.output, kFilterStretch)),
        stretches_(ceil_div(across_.output, stretch_)),
        split_(machine, op.batch.evaluate(symbols) * down_.output * stretches_,
               static_cast<double>(ceil_div(stretch_, kernels_->lanes) * (std::ssize(*weights_) + 8))) {
    layout_.add<float>(down_.taps * across_.reach(stretch_));
    taps_offset_ = layout_.add<WeightedRow>(std::ssize(*weights_));
    vectors_offset_ = layout_.add<float>(3 * stretch_);
  }

  [[nodiscard]] int64_t workspace_bytes() const { return split_.threads() * layout_.bytes(); }

  void operator()(const Call& call) const {
    const os::FloatModeScope mode(os::FloatMode::FlushSubnormals);
    split_.run(call.team,
               [&](int64_t first, int64_t end, int seat) { run(call, {first, end - first}, seat * layout_.bytes()); });
  }

 private:
  void pad_rows(const float* image, int64_t y, int64_t x, float* padded) const {
    const int64_t reach = across_.reach(stretch_);
    const int64_t left = x - across_.pad;
    const int64_t first = std::max<int64_t>(left, 0);
    const int64_t end = std::min(left + reach, across_.input);
    std::fill_n(padded, down_.taps * reach, 0.0F);
    const auto [top, taps] = down_.taps_inside(y);
    for (int64_t tap = top; tap < top + taps && first < end; ++tap) {
      const float* row = image + (((y * down_.stride) - down_.pad + (tap * down_.dilation)) * across_.input);
      std::copy(row + first, row + end, padded + (tap * reach) + (first - left));
    }
  }

  void run(const Call& call, Interval items, int64_t scratch) const {
    auto* padded = call.scratch<float>(scratch);
    const std::span taps(call.scratch<WeightedRow>(scratch + taps_offset_), weights_->size());
    for (int64_t y = 0, tap = 0; y < down_.taps; ++y) {
      for (int64_t x = 0; x < across_.taps; ++x, ++tap)
        taps[tap] = {padded + (y * across_.reach(stretch_)) + (x * across_.dilation), (*weights_)[tap]};
    }
    auto* sums = call.scratch<float>(scratch + vectors_offset_);
    float* ones = sums + stretch_;
    float* bias = ones + stretch_;
    std::fill_n(ones, stretch_, 1.0F);
    std::fill_n(bias, stretch_, epilogue_.has_bias ? *call.operand<float>(operation::kBias) : 0);
    for (int64_t item = items.first; item < items.end(); ++item) {
      const int64_t row = item / stretches_;
      const Interval pixels = part_of(across_.output, stretch_, item % stretches_);
      const int64_t offset = (row * across_.output) + pixels.first;
      pad_rows(call.operand<float>(operation::kInput) + (row / down_.output * down_.input * across_.input),
               row % down_.output, pixels.first, padded);
      kernels_->sum_weighted_rows(taps, pixels.count, sums);
      // The depthwise kernel applies the epilogue, to one pixel whose channels are these sums.
      DepthwiseRow last{.input = sums,
                        .weights = ones,
                        .tap_rows = 1,
                        .channels = pixels.count,
                        .stride = pixels.count,
                        .window = {.input = 1, .output = 1, .taps = 1, .stride = 1, .dilation = 1},
                        .end = 1,
                        .output = call.operand<float>(operation::kProduct) + offset,
                        .finish = finish_of(epilogue_, call, 0, offset, pixels.count)};
      last.finish.bias = bias;
      kernels_->depthwise(last);
      meet_late_residual(*kernels_, epilogue_, call, offset, 0, 1, pixels.count);
    }
  }

  const KernelTable* kernels_;
  std::shared_ptr<const std::vector<float>> weights_;
  operation::Epilogue epilogue_;
  Window down_, across_;
  int64_t stretch_, stretches_;
  Split split_;
  ScratchLayout layout_;  // of one thread; the padded rows come first
  int64_t taps_offset_ = 0, vectors_offset_ = 0;
};

}  // namespace

std::unique_ptr<Kernel> make_filter_kernel(const Machine& machine, const operation::Conv& op, const float* weights) {
  // Wider gaps between taps would make the padded rows dearer than the sums.
  constexpr int64_t kWidestDilation = 32;
  const auto& [down, across] = op.window;
  if (weights == nullptr || op.groups != 1 || op.in_channels != 1 || op.out_channels != 1 || op.joined_channels > 1 ||
      across.stride != 1 || across.dilation > kWidestDilation || across.taps == 1)
    return nullptr;
  const auto copy = std::make_shared<const std::vector<float>>(weights, weights + (down.taps * across.taps));
  return kernel_of([=](SymbolValues symbols) {
    const Filter filter(machine, op, copy, symbols);
    return launch_of("filter", filter.workspace_bytes(), filter);
  });
}

}  // namespace keel::cpu
