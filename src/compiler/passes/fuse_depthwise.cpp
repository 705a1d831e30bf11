#include "compiler/passes/passes.h"
#include "compiler/passes/rewrite.h"

namespace keel::passes {
namespace {

bool is_pointwise(Ref value) {
  const auto* conv = value.as<op::Conv>();
  if (conv == nullptr || conv->depthwise || conv->groups != 1 || value.input(3)) return false;
  for (int at = 1; at <= 2; ++at) {
    const op::ConvAxis& axis = conv->axes[at - 1];
    if (axis.pad != 0 || axis.stride != 1 || value.input(1).dim(at) != 1 || value.dim(at) != value.input(0).dim(at))
      return false;
  }
  return true;
}

Value expanded_depthwise(Rewriter& rewriter, Ref old) {
  const auto* depthwise = old.as<op::Conv>();
  if (depthwise == nullptr || !depthwise->depthwise || old.input(3) || old.dtype() != DType::F32) return {};
  const Ref expansion = old.input(0);
  if (!is_pointwise(expansion) || rewriter.uses(expansion) != 1 || !expansion.input(1).is_constant()) return {};
  Values operands = rewriter.inputs(expansion);
  operands[1] = reshape(operands[1], {operands[1].dim(0), operands[1].dim(3)});
  operands.insert(operands.end(), {rewriter(old.input(1)), rewriter(old.input(2))});
  rewriter.builder().add_origins(expansion.node()->origins);
  return rewriter.builder().add(op::ExpandedDepthwise{expansion.as<op::Conv>()->epilogue, *depthwise}, operands,
                                old.type());
}

}  // namespace

Graph fuse_depthwise(const Graph& graph) {
  return rewrite(graph, [](Rewriter& rewriter, Ref old) { return expanded_depthwise(rewriter, old); });
}

}  // namespace keel::passes
