// Depthwise convolution, shared between threads by stretches of output rows.
#include "base/os_memory.h"
#include "cpu/device/operations.h"

namespace keel::cpu {
namespace {

// The taps that read inside the image at one output position.
Interval taps_inside(const Window& axis, int64_t position) {
  const int64_t start = (position * axis.stride) - axis.pad;
  const int64_t first = std::min(ceil_div(std::max<int64_t>(-start, 0), axis.dilation), axis.taps);
  const int64_t end = std::min(ceil_div(std::max<int64_t>(axis.input - start, 0), axis.dilation), axis.taps);
  return {first, end - first};
}

std::unique_ptr<Launch> launch_depthwise(const Machine& machine, const operation::DepthwiseConv& op,
                                         const float* constant_weights, SymbolValues symbols) {
  const Window down = evaluate(op.window[0], symbols);
  const Window across = evaluate(op.window[1], symbols);
  const int64_t channels = op.channels;
  const int64_t stretch = even_part(across.output, 256, 4);
  const int64_t stretches = ceil_div(across.output, stretch);
  const Split split(
      machine, op.batch.evaluate(symbols) * down.output * stretches,
      static_cast<double>(stretch * ceil_div(channels, machine.kernels->lanes) * down.taps * across.taps));
  return launch_of("depthwise", 0, [=, epilogue = op.epilogue](const Call& call) {
    const os::FloatModeScope mode(os::FloatMode::FlushSubnormals);
    const float* weights = constant_weights != nullptr ? constant_weights : call.operand<float>(operation::kWeights);
    split.run(call.team, [&](int64_t first, int64_t end, int /*seat*/) {
      for (int64_t item = first; item < end; ++item) {
        const Interval pixels = part_of(across.output, stretch, item % stretches);
        const int64_t row = item / stretches;
        const int64_t y = row % down.output;
        const Interval taps = taps_inside(down, y);
        const int64_t input_y = taps.count > 0 ? (y * down.stride) - down.pad + (taps.first * down.dilation) : 0;
        const int64_t input_row = (row / down.output * down.input) + input_y;
        const int64_t offset = row * across.output * channels;
        machine.kernels->depthwise(
            {.input = call.operand<float>(operation::kInput) + (input_row * across.input * channels),
             .weights = weights + (taps.first * across.taps * channels),
             .tap_rows = taps.count,
             .input_row_step = down.dilation * across.input * channels,
             .channels = channels,
             .window = across,
             .first = pixels.first,
             .end = pixels.end(),
             .output = call.operand<float>(operation::kProduct) + offset,
             .finish = finish_of(epilogue, call, 0, offset, channels)});
      }
    });
  });
}

}  // namespace

std::unique_ptr<Kernel> make_kernel(const Machine& machine, const operation::DepthwiseConv& op, const float* weights) {
  ensure_float32(op.dtype);
  std::shared_ptr<float> copy;
  if (weights != nullptr) {
    const int64_t count = op.window[0].taps * op.window[1].taps * op.channels;
    copy = std::static_pointer_cast<float>(os::allocate(count * int64_t{sizeof(float)}));
    std::copy_n(weights, count, copy.get());
  }
  return kernel_of([=](SymbolValues symbols) { return launch_depthwise(machine, op, copy.get(), symbols); });
}

}  // namespace keel::cpu
