// MatMul, Gemm, determinants and inverses.
#include <array>

#include "onnx/import/registry.h"
#include "onnx/operators/control/nested.h"

namespace keel::onnx {
namespace {

Values matmul(NodeContext& node) { return {matrix_product(node.input(0, 1), node.input(1, 1))}; }

// y = alpha * a * b + beta * c
Values general_product(NodeContext& node) {
  const Value a = node.input(0, 1);
  const Value b = node.input(1);
  // From opset 29 on, a may have any rank.
  if ((a.rank() > 2 && node.opset() < 29) || b.rank() != 2)
    fail(ErrorCode::InvalidModel, "it needs two matrices, not {} and {}", a.type(), b.type());
  const Value y =
      matrix_product(node.flag("transA") && a.rank() > 1 ? transposed(a) : a, node.flag("transB") ? transposed(b) : b) *
      node.real("alpha", 1);
  const float beta = node.real("beta", 1);
  return {node.has_input(2) && beta != 0 ? y + broadcast(node.input(2) * beta, y.shape()) : y};
}

// One step of Gauss-Jordan elimination with partial pivoting, on [matrix, row, column] and the determinants so far.
Values eliminate(Scope& scope, Value step, const Values& carried) {
  const Value rows = along_axis(scope.builder().iota(carried[0].dim(1)), 1, 3);
  const auto column_of = [&](Value matrices) { return take(matrices, 2, flat(step)); };
  const Value best =
      position_of_extreme(ReduceOp::Max, where(less(rows, step), -1.0, abs(column_of(carried[0]))), 1, false);
  const Value pivot_row = reduce(ReduceOp::Sum, where(equal(rows, best), carried[0], 0.0), {1});
  const Value pivot = column_of(pivot_row);
  const Value swapped = where(equal(rows, best), take(carried[0], 1, flat(step)), carried[0]);
  const Value factors = where(equal(pivot, 0.0), 0.0, column_of(swapped) / pivot);
  return {where(equal(rows, step), pivot_row / pivot, swapped - factors * pivot_row),
          carried[1] * flat(where(equal(best, step), pivot, -pivot))};
}

// The input as [matrix, row, column].
Value square_matrices(NodeContext& node) {
  const Value x = node.input(0, 2);
  const Dim size = x.dim(-1);
  const Value square = expect_shape(x, with_dim(x.shape(), x.rank() - 2, size), "its input has shape {}, but needs {}");
  return reshape(widened(square), {product(subshape(x.shape(), 0, x.rank() - 2)), size, size});
}

// The matrices, which may have further columns, in reduced row echelon form; and their determinants.
Values eliminated(NodeContext& node, Value matrices) {
  const Values start{matrices, broadcast(scalar_like(matrices, 1), {matrices.dim(0)})};
  return matrices.dim(1) == 0 ? start : repeat(node, matrices.dim(1), start, &eliminate);
}

Values determinant(NodeContext& node) {
  const Value determinants = eliminated(node, square_matrices(node))[1];
  const Value x = node.input(0);
  return {cast(reshape(determinants, subshape(x.shape(), 0, x.rank() - 2)), x.dtype())};
}

Values matrix_inverse(NodeContext& node) {
  const Value matrices = square_matrices(node);
  const Dim size = matrices.dim(1);
  const Value numbers = node.builder().iota(size);
  const Value unit = broadcast(cast(equal(numbers, along_axis(numbers, 0, 2)), matrices.dtype()), matrices.shape());
  const Value inverses = slice(eliminated(node, concat({matrices, unit}, 2))[0], 2, size, size);
  return {cast(reshape(inverses, node.input(0).shape()), node.input(0).dtype())};
}

}  // namespace

Operators matrix_operators() {
  static constexpr auto kRows = std::to_array<Operator>({
      {"MatMul", matmul},
      {"Gemm", general_product},
      {"Det", determinant},
      {"com.microsoft.Inverse", matrix_inverse},
  });
  return kRows;
}

}  // namespace keel::onnx
