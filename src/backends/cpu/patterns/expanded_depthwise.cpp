#include "backends/cpu/ops/expanded_depthwise.h"

#include "backends/cpu/patterns/patterns.h"
#include "compiler/planning/describe.h"
#include "ir/composite.h"

namespace keel::cpu {
namespace {

class ExpandedDepthwiseKind final : public CpuKind {
 public:
  ExpandedDepthwiseKind(op::Epilogue expansion, op::Conv depthwise)
      : expansion_(std::move(expansion)), depthwise_(std::move(depthwise)) {}

  [[nodiscard]] std::string name() const override { return "expanded_depthwise"; }
  [[nodiscard]] bool packs(size_t index) const override { return index == operation::kWeights; }

  [[nodiscard]] std::string text(const operation::Composite& op) const override {
    const ExpandedDepthwise pair = pair_of(op);
    return formatted("expanded_{} from in={}{}", to_string(pair.depthwise), pair.in_channels,
                     to_string(pair.expansion));
  }

  [[nodiscard]] std::optional<Operation> nearest(const operation::Composite& op) const override {
    return pair_of(op).depthwise;
  }

  [[nodiscard]] std::unique_ptr<Kernel> make_kernel(const Machine& machine, const operation::Composite& op,
                                                    PackedOperands packed) const override {
    return cpu::make_kernel(machine, pair_of(op), static_cast<const float*>(packed[operation::kWeights]));
  }

 private:
  [[nodiscard]] ExpandedDepthwise pair_of(const operation::Composite& op) const {
    const std::vector<operation::Operand>& in = op.operands;
    const std::array last{in[operation::kInput], in[ExpandedDepthwise::kDepthwiseWeights],
                          in[ExpandedDepthwise::kDepthwiseBias], in[operation::kResidual]};
    return {in[operation::kInput].shape[3].value(), compiler::describe(expansion_),
            std::get<operation::DepthwiseConv>(compiler::describe(depthwise_, last, op.results))};
  }

  op::Epilogue expansion_;
  op::Conv depthwise_;
};

bool is_pointwise_conv(Ref value) {
  const auto* conv = value.as<op::Conv>();
  if (conv == nullptr || conv->depthwise || conv->groups != 1 || value.input(3)) return false;
  for (int at = 1; at <= 2; ++at) {
    const op::ConvAxis& axis = conv->axes[at - 1];
    if (axis.pad != 0 || axis.stride != 1 || value.input(1).dim(at) != 1 || value.dim(at) != value.input(0).dim(at))
      return false;
  }
  return true;
}

Value expanded_depthwise(passes::Rewriter& rewriter, Ref old) {
  const auto* depthwise = old.as<op::Conv>();
  if (depthwise == nullptr || !depthwise->depthwise || old.input(3) || old.dtype() != DType::F32) return {};
  const Ref expansion = old.input(0);
  if (!is_pointwise_conv(expansion) || rewriter.uses(expansion) != 1 || !expansion.input(1).is_constant()) return {};
  Values operands = rewriter.inputs(expansion);
  operands.insert(operands.end(), {rewriter(old.input(1)), rewriter(old.input(2))});
  rewriter.builder().add_origins(expansion.node()->origins);
  const auto body = [&](const Values& x) {
    Builder& builder = x[0].builder();
    const Value expanded = builder.add(expansion.node()->op, {x[0], x[1], x[2], {}}, expansion.type());
    return Values{builder.add(*depthwise, {expanded, x[4], x[5], {}}, old.type())};
  };
  const auto kind = std::make_shared<ExpandedDepthwiseKind>(expansion.as<op::Conv>()->epilogue, *depthwise);
  return add_composite(kind, operands, body)[0];
}

}  // namespace

Graph fuse_expanded_depthwise(const Graph& graph) {
  return passes::rewrite(graph, [](passes::Rewriter& rewriter, Ref old) { return expanded_depthwise(rewriter, old); });
}

}  // namespace keel::cpu
