// The type rules of maps, reductions and products.
#include <algorithm>
#include <limits>

#include "base/scalar_names.h"
#include "ir/build.h"
#include "ir/log_sum.h"

namespace keel {
namespace {

DType common_type(MapOp op, std::span<const Value> operands) {
  DType common = operands[0].dtype();
  for (const Value& operand : operands) {
    const DType dtype = operand.dtype();
    if (dtype != common && (register_type(dtype) != DType::F32 || register_type(common) != DType::F32)) {
      fail(ErrorCode::InvalidModel, "the operands have different types, {} and {}", common, dtype);
    }
    if (is_half(dtype)) common = dtype;
  }
  const bool on_bits = op == MapOp::Not || (op >= MapOp::And && op <= MapOp::ShiftRight);
  if ((is_coded(common) && op != MapOp::Select) || (is_float(common) ? on_bits : is_float_only(op))) {
    fail(ErrorCode::InvalidModel, "{} is not defined on {}", op, common);
  }
  return common;
}

bool takes_bools(MapOp op) { return op == MapOp::Not || op == MapOp::Select || (op >= MapOp::And && op <= MapOp::Xor); }

void expect_rows(Value x) {
  if (!is_float(x.dtype()) || x.rank() == 0) {
    fail(ErrorCode::InvalidModel, "the input must be floating point with at least one axis, not {}", x.type());
  }
}

}  // namespace

DType kernel_type(DType dtype) {
  if (dtype == DType::Bool) return DType::I32;
  return dtype == DType::U64 ? DType::I64 : register_type(dtype);
}

Value cast(Value x, DType dtype) {
  // A coded type can only be seen as its bytes.
  if ((is_coded(x.dtype()) || is_coded(dtype)) && without_coding(x.dtype()) != without_coding(dtype)) {
    fail(ErrorCode::Unsupported, "it cannot compute in {}", is_coded(dtype) ? dtype : x.dtype());
  }
  return x.builder().add(op::Cast{}, {x}, {dtype, x.shape()});
}

Value scalar_like(Value x, double value) {
  return x.builder().scalar(is_half(x.dtype()) ? DType::F32 : x.dtype(), value);
}

Value map(MapOp op, Values operands) {
  Builder& builder = operands[0].builder();
  const bool selects = op == MapOp::Select;
  if (selects && operands[0].dtype() != DType::Bool) {
    fail(ErrorCode::InvalidModel, "the condition must be bool, not {}", operands[0].dtype());
  }
  const DType dtype = common_type(op, std::span(operands).subspan(selects ? 1 : 0));
  if (dtype == DType::Bool && !takes_bools(op)) {
    for (Value& operand : operands) operand = cast(operand, DType::I32);
    return cast(map(op, operands), DType::Bool);
  }

  Shape shape;
  for (const Value& operand : operands) shape = broadcast_shapes(builder, shape, operand.shape());
  // A scalar result would lose the rank, so single elements become scalars only beside something larger.
  const bool has_many = product(shape) != 1;
  for (Value& operand : operands) {
    operand = has_many && operand.size() == 1 ? reshape(operand, {}) : broadcast(operand, shape);
  }
  return builder.add(op::Map{op}, operands, {is_comparison(op) ? DType::Bool : dtype, shape});
}

Value reduce(ReduceOp op, Value x, std::vector<int> axes) {
  if (x.dtype() == DType::Bool) return less(0.0, reduce(op, cast(x, DType::I32), std::move(axes)));
  if (is_coded(x.dtype())) fail(ErrorCode::InvalidModel, "{} cannot be reduced", x.dtype());
  std::ranges::sort(axes);
  Type type = x.type();
  for (const int axis : axes) type.shape[axis] = 1;
  return x.builder().add(op::Reduce{op, std::move(axes)}, {x}, type);
}

Value mean(Value x, const std::vector<int>& axes) {
  const Value sum = reduce(ReduceOp::Sum, cast(x, register_type(x.dtype())), axes);
  return cast(sum / cast(x.builder().size(product(permuted(x.shape(), axes))), sum.dtype()), x.dtype());
}

Value position_of_extreme(ReduceOp op, Value x, int axis, bool takes_last) {
  Builder& builder = x.builder();
  builder.require(is_less(0, x.dim(axis)), "the axis is empty in shape {}", {x.shape()});
  // Widened, so that the extreme is not rounded to half precision where the elements are not.
  const Value wide = cast(x, register_type(x.dtype()));
  Value is_best = equal(wide, reduce(op, wide, {axis}));
  if (is_float(x.dtype())) is_best = binary(MapOp::Or, is_best, is_nan(x));
  // Narrow positions fill twice as many lanes.
  const DType narrow = provably_at_most(x.dim(axis), std::numeric_limits<int32_t>::max()) ? DType::I32 : DType::I64;
  const Value positions = cast(along_axis(builder.iota(x.dim(axis)), axis, x.rank()), narrow);
  const Value otherwise = size_as(builder, takes_last ? Dim(0) : x.dim(axis), narrow);
  return cast(reduce(takes_last ? ReduceOp::Max : ReduceOp::Min, where(is_best, positions, otherwise), {axis}),
              DType::I64);
}

Value dot(Value a, Value b, float scale) {
  Builder& builder = a.builder();
  if (a.dtype() != b.dtype() || a.dtype() == DType::Bool) {
    fail(ErrorCode::InvalidModel, "{} cannot be multiplied by {}", a.dtype(), b.dtype());
  }
  builder.require(is_equal(a.dim(-1), b.dim(-1)), "the first matrix has {} columns, but the second has {} rows",
                  {{a.dim(-1)}, {b.dim(-1)}});
  const Dim depth = a.dim(-1).is_constant() ? a.dim(-1) : b.dim(-1);
  const auto leading = [](Value x) { return subshape(x.shape(), 0, x.rank() - 2); };
  const Shape batch = broadcast_shapes(builder, leading(a), leading(b));
  const auto fit = [&](Value x, const Shape& front) {
    x = expect_shape(x, with_dim(x.shape(), x.rank() - 1, depth), "a matrix has shape {}, not {}");
    return broadcast(x, spliced(x.shape(), 0, x.rank() - 2, front));
  };
  a = fit(a, batch);
  b = product(leading(b)) == 1 ? fit(reshape(b, {b.dim(-2), b.dim(-1)}), {}) : fit(b, batch);
  // An outer product, as of positions and frequencies, gains nothing from a kernel and would lose precision to one.
  if (depth == 1) return a * transposed(b) * scale;
  op::MatMul matmul;
  matmul.epilogue.scale_sums(scale);
  return builder.add(matmul, {a, b, {}, {}}, {a.dtype(), with_dim(a.shape(), a.rank() - 1, b.dim(-2))});
}

Value matrix_product(Value a, Value b) {
  const Value y = dot(a.rank() == 1 ? along_axis(a, 1, 2) : a, b.rank() == 1 ? along_axis(b, 1, 2) : transposed(b));
  // The axis that stood in for a vector's missing one goes again.
  return reshape(y, spliced(y.shape(), y.rank() - (a.rank() == 1 ? 2 : 1), y.rank() - (b.rank() == 1 ? 0 : 1), {}));
}

Value log_softmax(Value x) {
  expect_rows(x);
  const Value wide = cast(x, register_type(x.dtype()));
  const Value shifted = wide - reduce(ReduceOp::Max, wide, {x.rank() - 1});
  return cast(shifted - log_sum_of_shifted(shifted, {x.rank() - 1}), x.dtype());
}

Value softmax(Value x) {
  expect_rows(x);
  return x.builder().add(op::Softmax{}, {x}, x.type());
}

Value normalise(Value x, float epsilon, bool centred) {
  expect_rows(x);
  return x.builder().add(op::Norm{epsilon, centred}, {x, {}, {}}, x.type());
}

}  // namespace keel
