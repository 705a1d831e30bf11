// One function for each primitive: it checks the operands, works out the result's type and adds the node. A mismatch
// that sizes alone decide becomes a guard. Axes are never negative.
#pragma once

#include <string>
#include <vector>

#include "ir/builder.h"

namespace keel {

// ---- Axis orders

std::vector<int> axis_range(int begin, int end);
std::vector<int> inverse(const std::vector<int>& order);
// The order that takes one axis to a new place.
std::vector<int> moving_axis(int rank, int from, int to);

template <class T>
std::vector<T> permuted(const std::vector<T>& items, const std::vector<int>& order) {
  std::vector<T> result;
  result.reserve(order.size());
  for (const int axis : order) result.push_back(items[axis]);
  return result;
}

Shape with_dim(Shape shape, int axis, Dim dim);
// `shape` with the axes [begin, end) replaced.
Shape spliced(const Shape& shape, int begin, int end, const Shape& replacement);
Shape subshape(const Shape& shape, int begin, int end);

// ---- Movement

// The caller has made sure that the sizes agree.
Value reshape(Value x, Shape shape);
// Requires the shape to be the one given, and renames its dims so. The message has a {} for each of the two.
Value expect_shape(Value x, const Shape& shape, std::string message);
inline Value flat(Value x) { return reshape(x, {x.size()}); }
inline Value with_unit_axis(Value x, int axis) { return reshape(x, spliced(x.shape(), axis, axis, {1})); }
// Splits an axis into `parts` and the rest. The message has a {} for its size and one for `parts`.
Value split_axis(Value x, int axis, const Dim& parts, std::string message);
Value transpose(Value x, const std::vector<int>& order);
Value move_axis(Value x, int from, int to);
// Swaps the last two axes.
inline Value transposed(Value x) { return move_axis(x, x.rank() - 1, x.rank() - 2); }
// NumPy's rule.
Shape broadcast_shapes(Builder& builder, const Shape& a, const Shape& b);
// x must be broadcastable to exactly this shape.
Value broadcast(Value x, const Shape& shape);
// A 1-D value, laid along one axis of a shape whose other sizes are 1.
Value along_axis(Value vector, int axis, int rank);
Value slice(Value x, int axis, const Dim& start, const Dim& size, const Dim& step = 1);
inline Value reversed(Value x, int axis) { return slice(x, axis, x.dim(axis) - 1, x.dim(axis), -1); }
// As numpy.repeat.
Value repeat_each(Value x, int axis, const Dim& times);
// The result has `size` elements along the axis.
Value pad(Value x, int axis, const Dim& before, const Dim& size, Value fill);
Value pad_zeros(Value x, int axis, const Dim& before, const Dim& size);
Value window(Value x, int axis, const Dim& positions, const Dim& taps, int64_t stride, int64_t dilation);
Value concat(Values parts, int axis);
// Along a new axis.
Value stack(Values parts, int axis);
// Every position is within the axis.
Value take(Value x, int axis, Value positions);
// Indices of any integer type, possibly negative, as I64 positions. One out of range fails the run.
Value checked_positions(Value indices, const Dim& size);
// A position outside the axis reads 0.
Value gather(Value x, int axis, Value positions);

// ---- Arithmetic

// The type in which Sort, CumSum and a combining Scatter handle `dtype`: F32, F64, I32 or I64.
DType kernel_type(DType dtype);

Value cast(Value x, DType dtype);
// In the type that arithmetic on it happens in.
inline Value widened(Value x) { return cast(x, register_type(x.dtype())); }
// With NumPy's broadcasting.
Value map(MapOp op, Values operands);
// A scalar that can be an operand beside x.
Value scalar_like(Value x, double value);
Value reduce(ReduceOp op, Value x, std::vector<int> axes);
// In float32 for half types.
Value mean(Value x, const std::vector<int>& axes);
// Of the least or the greatest element along an axis, which stays with size 1.
Value position_of_extreme(ReduceOp op, Value x, int axis, bool takes_last);
// a[..., m, k] with b[..., n, k]; the leading axes are broadcast.
Value dot(Value a, Value b, float scale = 1);
// As numpy.matmul.
Value matrix_product(Value a, Value b);
Value softmax(Value x);
Value log_softmax(Value x);
Value normalise(Value x, float epsilon, bool centred);

// A size as a scalar of any type.
inline Value size_as(Builder& builder, const Dim& size, DType dtype) { return cast(builder.size(size), dtype); }

// Lets numbers stand beside values in expressions.
class Operand {
 public:
  Operand(Value value) : value_(value) {}
  Operand(double number) : number_(number) {}
  [[nodiscard]] Value beside(const Operand& other) const {
    return value_ ? value_ : scalar_like(other.value_, number_);
  }

 private:
  Value value_;
  double number_ = 0;
};

inline Value binary(MapOp op, const Operand& a, const Operand& b) { return map(op, {a.beside(b), b.beside(a)}); }
inline Value operator+(const Operand& a, const Operand& b) { return binary(MapOp::Add, a, b); }
inline Value operator-(const Operand& a, const Operand& b) { return binary(MapOp::Sub, a, b); }
inline Value operator*(const Operand& a, const Operand& b) { return binary(MapOp::Mul, a, b); }
inline Value operator/(const Operand& a, const Operand& b) { return binary(MapOp::Div, a, b); }
inline Value operator-(Value x) { return map(MapOp::Neg, {x}); }
inline Value minimum(const Operand& a, const Operand& b) { return binary(MapOp::Min, a, b); }
inline Value maximum(const Operand& a, const Operand& b) { return binary(MapOp::Max, a, b); }
inline Value less(const Operand& a, const Operand& b) { return binary(MapOp::Less, a, b); }
inline Value at_most(const Operand& a, const Operand& b) { return binary(MapOp::LessEqual, a, b); }
inline Value equal(const Operand& a, const Operand& b) { return binary(MapOp::Equal, a, b); }
inline Value clip(Value x, const Operand& low, const Operand& high) { return minimum(maximum(x, low), high); }
inline Value where(Value condition, const Operand& a, const Operand& b) {
  return map(MapOp::Select, {condition, a.beside(b), b.beside(a)});
}
// `addend` may be absent.
inline Value plus_optional(Value x, Value addend) { return addend ? x + addend : x; }
inline Value both(Value a, Value b) { return map(MapOp::And, {a, b}); }
inline Value either(Value a, Value b) { return map(MapOp::Or, {a, b}); }
inline Value is_nan(Value x) { return map(MapOp::Not, {equal(x, x)}); }
inline Value exp(Value x) { return map(MapOp::Exp, {x}); }
inline Value log(Value x) { return map(MapOp::Log, {x}); }
inline Value sqrt(Value x) { return map(MapOp::Sqrt, {x}); }
inline Value abs(Value x) { return map(MapOp::Abs, {x}); }
inline Value floor(Value x) { return map(MapOp::Floor, {x}); }
inline Value tanh(Value x) { return map(MapOp::Tanh, {x}); }
inline Value sigmoid(Value x) { return map(MapOp::Sigmoid, {x}); }

}  // namespace keel
