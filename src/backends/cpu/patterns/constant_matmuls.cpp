// Computes matmuls and norms of constants at load, as DeBERTa's projections of its position embeddings are. The builder
// folds only small ones, since the reference evaluator would take seconds for a large matmul.
#include <array>
#include <ranges>

#include "backends/cpu/ops/operations.h"
#include "backends/cpu/patterns/patterns.h"
#include "compiler/planning/describe.h"
#include "compiler/planning/host_constants.h"
#include "os/memory.h"
#include "reference/evaluate.h"

namespace keel::cpu {
namespace {

bool is_foldable(const Op& op, const auto& operands) {
  return is<op::MatMul, op::Norm>(op) && std::ranges::all_of(operands, [](const Ref& operand) {
           return !operand || (operand.is_constant() && operand.dtype() == DType::F32 && operand.size() != 0);
         });
}

bool has_foldable(const Graph& graph) {
  const auto refs = std::views::transform([&](ValueId id) { return Ref(graph, id); });
  return std::ranges::any_of(graph.nodes, [&](const Node& node) {
    return is_foldable(node.op, node.inputs | refs) ||
           std::ranges::any_of(nested_graphs(node.op), [](const auto* nested) { return has_foldable(**nested); });
  });
}

// b is [n, k].
Tensor multiplied(const Machine& machine, const op::MatMul& matmul, const Value& a, const Value& b,
                  const Shape& shape) {
  const Dim& n = b.dim(0);
  const Dim& k = b.dim(1);
  const bool is_transposed = b.as<op::Transpose>() != nullptr;
  const operation::MatMul op{.batch = 1,
                             .m = floor_div(a.size(), k),
                             .n = n,
                             .k = k,
                             .a_row_stride = k,
                             .b_row_stride = is_transposed ? 1 : k,
                             .b_k_stride = is_transposed ? n : 1,
                             .epilogue = compiler::describe(matmul.epilogue)};
  const std::unique_ptr<Kernel> kernel = make_kernel(machine, op, nullptr);
  const std::unique_ptr<Launch> launch = kernel->bind({});
  const Tensor input = compiler::evaluate_in_place(a, true);
  const Tensor weights = compiler::evaluate_in_place(is_transposed ? b.operand(0) : b, true);
  Tensor result(DType::F32, keel::evaluate(shape, {}));
  const std::array<void*, 5> operands{input.data(), weights.data(), nullptr, nullptr, result.data()};
  const std::unique_ptr<Stream> stream = make_device(machine, "")->make_stream();
  const StreamScope scope(*stream);
  launch->run(*stream, operands, os::allocate(launch->workspace_bytes()).get());
  return result;
}

Value folded(const Machine& machine, passes::Rewriter& rewriter, Ref old) {
  // Beyond these a small file could make loading slow, or keep much memory.
  constexpr int64_t kMostElements = int64_t{1} << 20;
  constexpr double kMostProducts = 1e10;
  const Op& op = old.node()->op;
  const Values x = rewriter.inputs(old);
  if (!is_foldable(op, x) || !provably_at_most(old.size(), kMostElements)) return {};
  const auto* matmul = old.as<op::MatMul>();
  if (matmul == nullptr) {
    reference::Tensors tensors;
    for (const Value& operand : x) tensors.push_back(operand ? reference::evaluate_constant(operand) : Tensor());
    return rewriter.builder().constant(reference::evaluate(op, tensors, old.type(), {}));
  }
  if (x[1].rank() != 2 || !matmul->epilogue.has_only<op::step::Scale>() ||
      static_cast<double>(old.size().value()) * static_cast<double>(x[1].dim(1).value()) > kMostProducts)
    return {};
  return rewriter.builder().constant(multiplied(machine, *matmul, x[0], x[1], old.shape()));
}

}  // namespace

Graph fold_constant_matmuls(const Machine& machine, Graph graph) {
  if (!has_foldable(graph)) return graph;
  return passes::rewrite(graph, [&](passes::Rewriter& rewriter, Ref old) { return folded(machine, rewriter, old); });
}

}  // namespace keel::cpu
