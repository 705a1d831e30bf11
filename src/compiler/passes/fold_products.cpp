#include "compiler/passes/fold_products.h"

#include <algorithm>
#include <utility>

#include "compiler/passes/rewrite.h"
#include "reference/fold.h"

namespace keel::passes {
namespace {

bool is_constant_product(const Op& op, const auto& operands) {
  return is<op::MatMul, op::Norm>(op) && std::ranges::all_of(operands, [](const Ref& operand) {
           return !operand ||
                  (operand.is_constant() && register_type(operand.dtype()) == DType::F32 && operand.size() != 0);
         });
}

bool has_constant_product(const Graph& graph) {
  return std::ranges::any_of(graph.nodes, [&](const Node& node) {
    std::vector<Ref> operands;
    for (const ValueId id : node.inputs) operands.emplace_back(graph, id);
    return is_constant_product(node.op, operands) ||
           std::ranges::any_of(nested_graphs(node.op),
                               [](const auto* nested) { return has_constant_product(**nested); });
  });
}

}  // namespace

Graph fold_constant_products(Graph graph, ConstantMultiplier multiply, double most_products) {
  // Beyond this a small file could keep much memory.
  constexpr int64_t kMostElements = int64_t{1} << 20;
  if (!has_constant_product(graph)) return graph;
  return rewrite(graph, [&](Rewriter& rewriter, Ref old) {
    const Op& op = old.node()->op;
    const Values x = rewriter.inputs(old);
    if (!is_constant_product(op, x) || !provably_at_most(old.size(), kMostElements)) return Value();
    const auto* matmul = old.as<op::MatMul>();
    if (matmul == nullptr) return rewriter.builder().constant(reference::evaluate_on_constants(op, x, old.type()));
    if (x[1].rank() != 2 || !matmul->epilogue.has_only<op::step::Scale>() ||
        static_cast<double>(old.size().value()) * static_cast<double>(x[1].dim(1).value()) > most_products)
      return Value();
    return rewriter.builder().constant(multiply(*matmul, x[0], x[1], old.shape()).cast(old.dtype()));
  });
}

Graph fold_constant_products(Graph graph) {
  // About a second of one core.
  constexpr double kMostProducts = 2e9;
  const auto multiply = [](const op::MatMul& matmul, Value a, Value b, const Shape& shape) {
    return reference::evaluate_on_constants(matmul, {a, b, {}, {}}, {DType::F32, shape});
  };
  return fold_constant_products(std::move(graph), multiply, kMostProducts);
}

}  // namespace keel::passes
