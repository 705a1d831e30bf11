// Matrix products.
#include <array>

#include "onnx/registry.h"

namespace keel::onnx {
namespace {

Values matmul(NodeContext& node) { return {matrix_product(node.input(0, 1), node.input(1, 1))}; }

// y = alpha * a * b + beta * c
Values general_product(NodeContext& node) {
  const Value a = node.input(0);
  const Value b = node.input(1);
  if (a.rank() != 2 || b.rank() != 2)
    fail(ErrorCode::InvalidModel, "it needs two matrices, not {} and {}", a.type(), b.type());
  const Value y =
      dot(node.flag("transA") ? transposed(a) : a, node.flag("transB") ? b : transposed(b)) * node.real("alpha", 1);
  const float beta = node.real("beta", 1);
  return {node.has_input(2) && beta != 0 ? y + broadcast(node.input(2) * beta, y.shape()) : y};
}

}  // namespace

Operators matrix_operators() {
  static constexpr auto kRows = std::to_array<Operator>({
      {"MatMul", matmul},
      {"Gemm", general_product},
  });
  return kRows;
}

}  // namespace keel::onnx
