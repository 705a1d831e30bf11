// A depthwise convolution between planar images. Its kernel needs no channels-last copies, and fills its vectors
// however few the channels are.
#include <utility>

#include "backends/cpu/ops/operations.h"
#include "backends/cpu/patterns/patterns.h"
#include "backends/cpu/patterns/planar_conv.h"
#include "compiler/planning/describe.h"
#include "ir/build.h"
#include "ir/composite.h"

namespace keel::cpu {
namespace {

// A convolution's operands, without a residual. The input and the result are planar.
class PlanarDepthwiseKind final : public CpuKind {
 public:
  explicit PlanarDepthwiseKind(op::Conv conv) : conv_(std::move(conv)) {}

  [[nodiscard]] std::string name() const override { return "planar_depthwise"; }

  [[nodiscard]] std::unique_ptr<Kernel> make_kernel(const Machine& machine, const operation::Composite& op,
                                                    PackedOperands /*packed*/) const override {
    const Shape& x = op.operands[operation::kInput].shape;
    const Shape& w = op.operands[operation::kWeights].shape;
    const Shape& y = op.results[0].shape;
    const auto axis = [&](int i) {
      return operation::WindowAxis{x[i + 2], y[i + 2], conv_.axes[i].pad, w[i + 1].value()};
    };
    return kernel_of([=, down = axis(0), across = axis(1), groups = conv_.groups,
                      epilogue = compiler::describe(conv_.epilogue)](SymbolValues symbols) {
      return launch(machine, {.down = evaluate(down, symbols), .across = evaluate(across, symbols)}, epilogue,
                    y[0].evaluate(symbols), y[1].evaluate(symbols), groups);
    });
  }

 private:
  static std::unique_ptr<Launch> launch(const Machine& machine, FilterBand form, const operation::Epilogue& epilogue,
                                        int64_t batch, int64_t channels, int64_t groups) {
    const Window& down = form.down;
    const Window& across = form.across;
    const int64_t lanes = machine.kernels->lanes;
    const int64_t taps = down.taps * across.taps;
    form.row_floats = round_up(across.reach(across.output), lanes) + lanes;
    // Bands are whole blocks of rows that fit the first-level cache, but for the last, which takes what is left over.
    const int64_t fitting = machine.level1_bytes / 2 / int64_t{sizeof(float)} / form.row_floats / kFilterRows;
    const int64_t blocks = down.output / kFilterRows;
    const int64_t rows = even_part(blocks, std::max<int64_t>(fitting, 2)) * kFilterRows;
    const int64_t bands = ceil_div(blocks * kFilterRows, rows);
    const int64_t scratch_floats = checked_mul(down.reach(rows + kFilterRows), form.row_floats);
    ScratchLayout layout;
    layout.add<float>(scratch_floats);
    const Split split(machine, batch * channels * bands,
                      static_cast<double>(rows * ceil_div(across.output, lanes)) * static_cast<double>(taps + 4));
    return launch_of("planar depthwise", checked_mul(split.threads(), layout.bytes()), [=](const Call& call) {
      const os::FloatModeScope mode(os::FloatMode::FlushSubnormals);
      split.run(call.team, [&](int64_t first, int64_t end, int seat) {
        FilterBand band = form;
        band.scratch = call.scratch<float>(seat * layout.bytes());
        std::fill_n(band.scratch, scratch_floats, 0.0F);
        for (int64_t item = first; item < end; ++item) {
          const int64_t plane = item / bands;
          band.input = call.operand<float>(operation::kInput) +
                       (plane / (channels / groups) * band.down.input * band.across.input);
          band.weights = call.operand<float>(operation::kWeights) + (plane % channels * taps);
          band.first_row = item % bands * rows;
          band.rows = item % bands == bands - 1 ? band.down.output - band.first_row : rows;
          band.output = call.operand<float>(operation::kProduct) +
                        (((plane * band.down.output) + band.first_row) * band.across.output);
          band.finish = finish_of(epilogue, call, plane % channels, 0, 0);
          machine.kernels->filter_plane(band);
        }
      });
    });
  }

  op::Conv conv_;
};

Value as_planar_depthwise(passes::Rewriter& rewriter, Ref old) {
  // Narrower rows would leave much of their last vector empty.
  constexpr int64_t kLeastWidth = 24;
  const Ref result = old.rank() == 4 && old.dtype() == DType::F32 ? between_planar_images(rewriter, old) : Ref();
  const auto* conv = result ? result.as<op::Conv>() : nullptr;
  const auto is_dense = [](const op::ConvAxis& axis) { return axis.stride == 1 && axis.dilation == 1; };
  if (conv == nullptr || conv->groups == 1 || conv->depthwise || result.input(operation::kWeights).dim(3) != 1 ||
      !std::ranges::all_of(conv->axes, is_dense))
    return {};
  const Dim suits = is_at_most(kFilterRows, old.dim(2)) * is_at_most(kLeastWidth, old.dim(3));
  return suits == 0 ? Value() : add_planar_conv(rewriter, result, std::make_shared<PlanarDepthwiseKind>(*conv), suits);
}

}  // namespace

Graph take_planar_depthwise(const Graph& graph) {
  return passes::rewrite(graph, [](passes::Rewriter& rewriter, Ref old) { return as_planar_depthwise(rewriter, old); });
}

}  // namespace keel::cpu
