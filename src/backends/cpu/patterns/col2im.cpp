// Col2Im a plane at a time, by whole rows. Its body transposes twice around a scatter that one thread runs.
#include "ir/col2im.h"

#include <array>

#include "backends/cpu/ops/operations.h"
#include "backends/cpu/patterns/patterns.h"
#include "ir/composite.h"

namespace keel::cpu {
namespace {

// The positions at which a tap falls inside the image.
Interval positions_inside(const Window& window, int64_t tap) {
  const auto positions_before = [&](int64_t place) {
    const int64_t distance = std::max<int64_t>(place + window.pad - (tap * window.dilation), 0);
    return std::min(ceil_div(distance, window.stride), window.output);
  };
  return {positions_before(0), positions_before(window.input) - positions_before(0)};
}

void add_up_plane(const KernelTable& kernels, const std::array<Window, 2>& window, float* columns, float* image) {
  const auto& [down, across] = window;
  const auto rows_at = [](float* first, int64_t stride) {
    return Rows{.base = reinterpret_cast<std::byte*>(first), .stride = stride * int64_t{sizeof(float)}};
  };
  std::fill_n(image, down.input * across.input, 0.0F);
  for (int64_t tap = 0; tap < down.taps * across.taps; ++tap, columns += down.output * across.output) {
    const Interval rows = positions_inside(down, tap / across.taps);
    const Interval part = positions_inside(across, tap % across.taps);
    if (rows.count == 0 || part.count == 0) continue;
    const int64_t top = (rows.first * down.stride) - down.pad + (tap / across.taps * down.dilation);
    const int64_t left = (part.first * across.stride) - across.pad + (tap % across.taps * across.dilation);
    const Rows from = rows_at(columns + (rows.first * across.output) + part.first, across.output);
    const Rows to = rows_at(image + (top * across.input) + left, down.stride * across.input);
    if (across.stride == 1) {
      kernels.map(MapOp::Add)({rows.count, part.count, MapOp::Add, to, {to, from}});
      continue;
    }
    for (int64_t row = 0; row < rows.count; ++row) {
      for (int64_t i = 0; i < part.count; ++i) to.row<float>(row)[i * across.stride] += from.row<float>(row)[i];
    }
  }
}

class Col2ImKind final : public CpuKind {
 public:
  explicit Col2ImKind(const Col2Im& imported) {
    window_.fill({.input = 1, .output = 1});
    std::ranges::transform(imported.axes, window_.end() - imported.axes.size(), [](const Col2Im::Axis& axis) {
      return operation::WindowAxis{axis.size, axis.positions, axis.pad, axis.taps, axis.stride, axis.dilation};
    });
  }

  [[nodiscard]] std::string name() const override { return Col2Im().name(); }

  [[nodiscard]] std::unique_ptr<Kernel> make_kernel(const Machine& machine, const operation::Composite& op,
                                                    PackedOperands /*packed*/) const override {
    return kernel_of(
        [machine, axes = window_, planes = op.results[0].shape[0] * op.results[0].shape[1]](SymbolValues symbols) {
          const std::array window{evaluate(axes[0], symbols), evaluate(axes[1], symbols)};
          const int64_t terms = window[0].taps * window[1].taps * window[0].output * window[1].output;
          const int64_t pixels = window[0].input * window[1].input;
          const Split split(machine, planes.evaluate(symbols), static_cast<double>(terms + pixels) / 2);
          return launch_of("col2im", 0, [=](const Call& call) {
            split.run(call.team, [&](int64_t first, int64_t end, int /*seat*/) {
              for (int64_t plane = first; plane < end; ++plane) {
                add_up_plane(*machine.kernels, window, call.operand<float>(0) + (plane * terms),
                             call.operand<float>(1) + (plane * pixels));
              }
            });
          });
        });
  }

 private:
  std::array<operation::WindowAxis, 2> window_;
};

}  // namespace

Graph take_col2ims(const Graph& graph) {
  return passes::rewrite(graph, [](passes::Rewriter& rewriter, Ref old) {
    const auto* imported = kind_of<Col2Im>(old);
    if (imported == nullptr || old.dtype() != DType::F32 || imported->axes.size() > 2) return Value();
    return add_composite({std::make_shared<Col2ImKind>(*imported), old.as<op::Composite>()->body},
                         rewriter.inputs(old))[0];
  });
}

}  // namespace keel::cpu
