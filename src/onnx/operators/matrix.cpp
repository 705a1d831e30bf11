// Matrix products.
#include <array>

#include "onnx/registry.h"

namespace keel::onnx {
namespace {

Value transposed(Value x) { return move_axis(x, x.rank() - 1, x.rank() - 2); }

Values matrix_product(NodeContext& node) {
  const Value a = node.input(0, 1);
  const Value b = node.input(1, 1);
  const Value y = dot(a.rank() == 1 ? along_axis(a, 1, 2) : a, b.rank() == 1 ? along_axis(b, 1, 2) : transposed(b));
  // The axis that stood in for a vector's missing one goes again.
  return {reshape(y, spliced(y.shape(), y.rank() - (a.rank() == 1 ? 2 : 1), y.rank() - (b.rank() == 1 ? 0 : 1), {}))};
}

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
      {"MatMul", matrix_product},
      {"Gemm", general_product},
  });
  return kRows;
}

}  // namespace keel::onnx
