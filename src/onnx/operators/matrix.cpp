// Matrix products.
#include <array>

#include "onnx/registry.h"

namespace keel::onnx {
namespace {

Value transposed(Value x) { return move_axis(x, x.rank() - 1, x.rank() - 2); }

// As numpy.matmul.
Value multiplied(Value a, Value b) {
  const Value y = dot(a.rank() == 1 ? along_axis(a, 1, 2) : a, b.rank() == 1 ? along_axis(b, 1, 2) : transposed(b));
  // The axis that stood in for a vector's missing one goes again.
  return reshape(y, spliced(y.shape(), y.rank() - (a.rank() == 1 ? 2 : 1), y.rank() - (b.rank() == 1 ? 0 : 1), {}));
}

Values matrix_product(NodeContext& node) { return {multiplied(node.input(0, 1), node.input(1, 1))}; }

// y = (a - a_zero_point) * (b - b_zero_point). A vector of zero points has one for each row of a, or column of b.
Values integer_product(NodeContext& node) {
  const auto centred = [&](size_t index) {
    const Value x = cast(node.input(index, 1), DType::I32);
    if (!node.has_input(index + 2)) return x;
    const Value zero = cast(node.input(index + 2), DType::I32);
    const bool by_row = index == 0 && zero.rank() == 1 && x.rank() > 1;
    return x - broadcast(by_row ? along_axis(zero, 0, 2) : zero, x.shape());
  };
  return {multiplied(centred(0), centred(1))};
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
      {"MatMulInteger", integer_product},
      {"Gemm", general_product},
  });
  return kRows;
}

}  // namespace keel::onnx
