// 3-D convolution on the kernels of 2-D ones, which read the slices of the first axis where they lie. The legaliser
// would copy the input once for each tap of that axis.
#include "backends/cpu/ops/operations.h"
#include "backends/cpu/patterns/patterns.h"
#include "compiler/planning/describe.h"
#include "ir/build.h"
#include "ir/composite.h"

namespace keel::cpu {
namespace {

// The operands are a convolution's, but dense weights are [out, taps H, taps W, taps D, in].
class Conv3dKind final : public CpuKind {
 public:
  explicit Conv3dKind(op::Conv conv) : conv_(std::move(conv)) {}

  [[nodiscard]] std::string name() const override { return conv_.depthwise ? "depthwise_conv3d" : "conv3d"; }
  [[nodiscard]] bool packs(size_t index) const override { return index == operation::kWeights; }

  [[nodiscard]] std::unique_ptr<Kernel> make_kernel(const Machine& machine, const operation::Composite& op,
                                                    PackedOperands packed) const override {
    const Shape& x = op.operands[operation::kInput].shape;
    const Shape& w = op.operands[operation::kWeights].shape;
    const Shape& y = op.results[0].shape;
    const auto axis = [&](int i) {
      const Dim& taps = w[conv_.depthwise ? i : ((i + 2) % 3) + 1];
      const op::ConvAxis& step = conv_.axes[i];
      return operation::WindowAxis{x[i + 1], y[i + 1], step.pad, taps.value(), step.stride, step.dilation};
    };
    const auto* weights = static_cast<const float*>(packed[operation::kWeights]);
    const operation::Epilogue epilogue = compiler::describe(conv_.epilogue);
    if (conv_.depthwise) {
      return cpu::make_kernel(machine,
                              operation::DepthwiseConv{DType::F32, y[0], conv_.groups, {axis(1), axis(2)}, epilogue},
                              weights, axis(0));
    }
    const operation::Conv slices{.batch = y[0],
                                 .groups = conv_.groups,
                                 .in_channels = w[4].value(),
                                 .out_channels = w[0].value() / conv_.groups,
                                 .window = {axis(1), axis(2)},
                                 .epilogue = epilogue};
    return cpu::make_kernel(machine, slices, weights, axis(0));
  }

 private:
  op::Conv conv_;
};

Value as_conv3d(passes::Rewriter& rewriter, Ref old) {
  // With fewer channels a copy that joins the taps costs little, and gives the kernels longer runs.
  constexpr int64_t kLeastChannels = 8;
  const auto* found = old.as<op::Conv>();
  if (found == nullptr || old.rank() != 5 || old.dtype() != DType::F32 || old.input(1).size() == 0) return {};
  op::Conv conv = *found;
  Values operands = rewriter.inputs(old);
  Value& x = operands[operation::kInput];
  Value& w = operands[operation::kWeights];
  conv.depthwise = conv.groups > 1 && w.dim(4) == 1;
  if (!conv.depthwise && w.dim(4).value() < kLeastChannels) return {};
  if (conv.depthwise) {
    // Where a channel has several filters, it is repeated for each.
    x = repeat_each(x, 4, floor_div(w.dim(0), conv.groups));
    conv.groups = w.dim(0).value();
    w = move_axis(reshape(w, subshape(w.shape(), 0, 4)), 0, 3);
  } else {
    w = move_axis(w, 1, 3);
  }
  const auto body = [&](Values given) {
    if (!conv.depthwise) given[operation::kWeights] = move_axis(given[operation::kWeights], 3, 1);
    return Values{given[0].builder().add(conv, given, old.type())};
  };
  return add_composite(std::make_shared<Conv3dKind>(conv), operands, body)[0];
}

}  // namespace

Graph take_conv3ds(const Graph& graph) {
  return passes::rewrite(graph, [](passes::Rewriter& rewriter, Ref old) { return as_conv3d(rewriter, old); });
}

}  // namespace keel::cpu
