// Depthwise convolution of bytes, shared between threads by runs of output pixels.
#include <vector>

#include "cpu/device/integer.h"

namespace keel::cpu {
namespace {

using operation::IntegerProduct;

// The sums of a run fill a part of the first-level cache.
constexpr int64_t kRunSums = 2048;

// As IntegerDepthwise wants them.
void widen_weights(const int8_t* weights, const int8_t* zero_points, int64_t taps, int64_t channels, int64_t width,
                   int32_t* to) {
  for (int64_t tap = 0; tap < taps; ++tap, weights += channels, to += width) {
    for (int64_t i = 0; i < channels; ++i)
      to[i] = (weights[i] - (zero_points != nullptr ? zero_points[i] : 0)) & 0xffff;
    std::fill(to + channels, to + width, 0);
  }
}

}  // namespace

std::unique_ptr<Kernel> make_depthwise_kernel(const Machine& machine, const IntegerProduct& op, const int8_t* weights) {
  const int64_t channels = op.conv.groups;
  const int64_t width = round_up(channels, machine.kernels->lanes);
  const int64_t taps = op.conv.window[0].taps * op.conv.window[1].taps;
  // Zero points arrive only with a run, so weights that have them are widened in each.
  const auto bytes = std::make_shared<std::vector<int8_t>>();
  const auto widened = std::make_shared<std::vector<int32_t>>();
  if (weights != nullptr && op.has_weight_zero_points) bytes->assign(weights, weights + (taps * channels));
  if (weights != nullptr && !op.has_weight_zero_points) {
    widened->resize(taps * width);
    widen_weights(weights, nullptr, taps, channels, width, widened->data());
  }
  return kernel_of([=](SymbolValues symbols) {
    IntegerProblem problem(op, symbols);
    problem.images.channels = channels;
    const int64_t run = std::max<int64_t>(kRunSums / width, 1);
    const Split split(machine, ceil_div(problem.pixels, run),
                      static_cast<double>(run * width * (taps + 4)) / static_cast<double>(machine.kernels->lanes));
    ScratchLayout layout;
    layout.add<int32_t>(widened->empty() ? taps * width : 0);
    const int64_t sums_offset = layout.add<int32_t>(split.threads() * round_up(run * width, 16));
    return launch_of("int8 depthwise", layout.bytes(), [=, &kernels = *machine.integers](const Call& call) {
      const os::FloatModeScope mode(os::FloatMode::FlushSubnormals);
      if (widened->empty()) {
        widen_weights(bytes->empty() ? call.operand<int8_t>(operation::kWeights) : bytes->data(),
                      call.operand<int8_t>(IntegerProduct::kWeightZeroPoints), taps, channels, width,
                      call.scratch<int32_t>(0));
      }
      split.run(call.team, [&](int64_t first, int64_t end, int seat) {
        int32_t* sums = call.scratch<int32_t>(sums_offset) + (seat * round_up(run * width, 16));
        IntegerFinish finish = problem.finish_of(call, {0, channels}, sums, width);
        for (int64_t item = first; item < end; ++item) {
          const Interval pixels = part_of(problem.pixels, run, item);
          kernels.depthwise({problem.images_at(call, 0), pixels.first, pixels.count,
                             widened->empty() ? call.scratch<int32_t>(0) : widened->data(), sums});
          problem.aim(finish, call, pixels, 0);
          kernels.finish(finish);
        }
      });
    });
  });
}

}  // namespace keel::cpu
