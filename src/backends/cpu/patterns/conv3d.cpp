// 3-D convolution on the kernels of 2-D ones, which read the slices of the first axis where they lie. The legaliser
// would copy the input once for each tap of that axis.
#include "backends/cpu/ops/operations.h"
#include "backends/cpu/ops/planar.h"
#include "backends/cpu/patterns/patterns.h"
#include "backends/cpu/patterns/planar_conv.h"
#include "compiler/planning/describe.h"
#include "ir/build.h"
#include "ir/composite.h"

namespace keel::cpu {
namespace {

// The operands are a convolution's, but dense weights are [out, taps H, taps W, taps D, in]. The input and the result
// are both channels-last, or both planar.
class Conv3dKind final : public CpuKind {
 public:
  Conv3dKind(op::Conv conv, bool is_planar) : conv_(std::move(conv)), is_planar_(is_planar) {}

  [[nodiscard]] std::string name() const override {
    return formatted("{}{}conv3d", is_planar_ ? "planar_" : "", conv_.depthwise ? "depthwise_" : "");
  }
  [[nodiscard]] bool packs(size_t index) const override { return index == operation::kWeights; }
  [[nodiscard]] const op::Conv& conv() const { return conv_; }
  [[nodiscard]] bool is_planar() const { return is_planar_; }

  [[nodiscard]] operation::WindowAxis axis(int i, const Shape& x, const Shape& w, const Shape& y) const {
    const Dim& taps = w[conv_.depthwise ? i : ((i + 2) % 3) + 1];
    const op::ConvAxis& step = conv_.axes[i];
    const int at = i + (is_planar_ ? 2 : 1);
    return {x[at], y[at], step.pad, taps.value(), step.stride, step.dilation};
  }

  [[nodiscard]] std::unique_ptr<Kernel> make_kernel(const Machine& machine, const operation::Composite& op,
                                                    PackedOperands packed) const override {
    const Shape& x = op.operands[operation::kInput].shape;
    const Shape& w = op.operands[operation::kWeights].shape;
    const Shape& y = op.results[0].shape;
    const std::array window{axis(1, x, w, y), axis(2, x, w, y)};
    const auto* weights = static_cast<const float*>(packed[operation::kWeights]);
    const operation::Epilogue epilogue = compiler::describe(conv_.epilogue);
    const auto channels_last = [&](const Dim& batch, const operation::WindowAxis& deep) {
      if (conv_.depthwise) {
        return cpu::make_kernel(machine, operation::DepthwiseConv{DType::F32, batch, conv_.groups, window, epilogue},
                                weights, deep);
      }
      const operation::Conv slices{.batch = batch,
                                   .groups = conv_.groups,
                                   .in_channels = w[4].value(),
                                   .out_channels = w[0].value() / conv_.groups,
                                   .window = window,
                                   .epilogue = epilogue};
      return cpu::make_kernel(machine, slices, weights, deep);
    };
    if (!is_planar_) return channels_last(y[0], axis(0, x, w, y));
    const SlabbedConv slabbed{x, y, axis(0, x, w, y)};
    return cpu::make_kernel(machine, slabbed, channels_last(1, slabbed.slab()));
  }

 private:
  op::Conv conv_;
  bool is_planar_;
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
  return add_composite(std::make_shared<Conv3dKind>(conv, false), operands, body)[0];
}

// Between planar volumes, the two channels-last copies would triple the memory that the result takes.
Value as_planar_conv3d(passes::Rewriter& rewriter, Ref old) {
  const Ref result = old.rank() == 5 ? between_planar_images(rewriter, old) : Ref();
  const auto* found = result ? kind_of<Conv3dKind>(result) : nullptr;
  if (found == nullptr || found->is_planar()) return {};
  const auto kind = std::make_shared<Conv3dKind>(found->conv(), true);
  const Shape& x = result.input(operation::kInput).input(0).shape();
  const SlabbedConv slabbed{x, old.shape(), kind->axis(0, x, result.input(operation::kWeights).shape(), old.shape())};
  const Dim saves = is_at_most(2 * slabbed.slab().input, x[2]) * is_at_most(2 * slabbed.slab().output, old.dim(2));
  return saves == 0 ? Value() : add_planar_conv(rewriter, result, kind, saves);
}

}  // namespace

Graph take_conv3ds(const Graph& graph) {
  return passes::rewrite(graph, [](passes::Rewriter& rewriter, Ref old) { return as_conv3d(rewriter, old); });
}

bool is_conv3d(const Node& node) { return kind_of<Conv3dKind>(node.op) != nullptr; }

Graph convolve_in_slabs(const Graph& graph) {
  return passes::rewrite(graph, [](passes::Rewriter& rewriter, Ref old) { return as_planar_conv3d(rewriter, old); });
}

}  // namespace keel::cpu
