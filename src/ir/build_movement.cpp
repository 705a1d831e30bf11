// The type rules of the movement primitives, and broadcasting between symbolic sizes.
#include <algorithm>
#include <numeric>

#include "ir/build.h"

namespace keel {
namespace {

Shape with_rank(const Shape& shape, size_t rank) { return spliced(shape, 0, 0, Shape(rank - shape.size(), 1)); }

// Two symbolic sizes that meet are nearly always equal, and taking them so keeps later shapes recognisable. The exact
// form serves where one is a constant, which costs nothing, and where data decides.
bool assume_equal(Builder& builder, const Dim& a, const Dim& b) {
  return !a.is_constant() && !b.is_constant() && builder.assume(is_equal(a, b));
}

// A slice such as x[-1:] has the size min(n, 1). It is there to be broadcast.
bool assume_one(Builder& builder, const Dim& size) {
  return size == 1 || (provably_at_most(size, 1) && builder.assume(is_equal(size, 1)));
}

Dim simpler(const Dim& a, const Dim& b) {
  if (a.is_constant() || b.is_constant()) return a.is_constant() ? a : b;
  return a.symbol() == nullptr && b.symbol() != nullptr ? b : a;
}

bool is_known_within(Value positions, const Dim& size) {
  const auto* constant = positions.as<op::Constant>();
  if (constant == nullptr || constant->tensor.size() == 0) return false;
  const auto [least, greatest] = std::ranges::minmax(constant->tensor.integers());
  return least >= 0 && greatest < size.range().low;
}

Value rename_dims(Value x, const Shape& shape) { return x.builder().add(op::Reshape{true}, {x}, {x.dtype(), shape}); }

}  // namespace

std::vector<int> axis_range(int begin, int end) {
  std::vector<int> axes(std::max(end - begin, 0));
  std::iota(axes.begin(), axes.end(), begin);
  return axes;
}

std::vector<int> inverse(const std::vector<int>& order) {
  std::vector<int> result(order.size());
  for (size_t axis = 0; axis < order.size(); ++axis) result[order[axis]] = static_cast<int>(axis);
  return result;
}

std::vector<int> moving_axis(int rank, int from, int to) {
  std::vector<int> order = axis_range(0, rank);
  order.erase(order.begin() + from);
  order.insert(order.begin() + to, from);
  return order;
}

Shape with_dim(Shape shape, int axis, Dim dim) {
  shape.at(axis) = std::move(dim);
  return shape;
}

Shape subshape(const Shape& shape, int begin, int end) { return {shape.begin() + begin, shape.begin() + end}; }

Shape spliced(const Shape& shape, int begin, int end, const Shape& replacement) {
  Shape result = subshape(shape, 0, begin);
  result.insert(result.end(), replacement.begin(), replacement.end());
  result.insert(result.end(), shape.begin() + end, shape.end());
  return result;
}

Value reshape(Value x, Shape shape) { return x.builder().add(op::Reshape{}, {x}, {x.dtype(), std::move(shape)}); }

Value expect_shape(Value x, const Shape& shape, std::string message) {
  Dim same = x.shape().size() == shape.size() ? 1 : 0;
  for (int axis = 0; axis < x.rank() && same != 0; ++axis) same = min(same, is_equal(x.dim(axis), shape[axis]));
  x.builder().require(same, std::move(message), {x.shape(), shape});
  return rename_dims(x, shape);
}

Value split_axis(Value x, int axis, const Dim& parts, std::string message) {
  const Dim rest = exact_div(x.dim(axis), parts).value_or(floor_div(x.dim(axis), parts));
  x.builder().require(min(is_at_most(0, parts), is_equal(parts * rest, x.dim(axis))), std::move(message),
                      {{x.dim(axis)}, {parts}});
  return reshape(x, spliced(x.shape(), axis, axis + 1, {parts, rest}));
}

Value transpose(Value x, const std::vector<int>& order) {
  return x.builder().add(op::Transpose{order}, {x}, {x.dtype(), permuted(x.shape(), order)});
}

Value move_axis(Value x, int from, int to) { return transpose(x, moving_axis(x.rank(), from, to)); }

Shape broadcast_shapes(Builder& builder, const Shape& a, const Shape& b) {
  const size_t rank = std::max(a.size(), b.size());
  Shape result = with_rank(a, rank);
  const Shape other = with_rank(b, rank);
  for (size_t axis = 0; axis < rank; ++axis) {
    const Dim x = result[axis];
    const Dim& y = other[axis];
    if (x == y || assume_one(builder, y)) continue;
    if (assume_one(builder, x)) {
      result[axis] = y;
      continue;
    }
    builder.require(max(is_equal(x, y), max(is_equal(x, 1), is_equal(y, 1))),
                    "the shapes {} and {} cannot be broadcast together", {a, b});
    const bool settled = x.is_constant() || y.is_constant() || assume_equal(builder, x, y);
    result[axis] = settled ? simpler(x, y) : builder.broadcast_size(x, y);
  }
  return result;
}

Value broadcast(Value x, const Shape& shape) {
  Builder& builder = x.builder();
  const Shape original = x.shape();
  const auto require = [&](const Dim& condition) {
    builder.require(condition, "the shape {} cannot be broadcast to {}", {original, shape});
  };
  require(original.size() <= shape.size() ? 1 : 0);
  x = reshape(x, with_rank(original, shape.size()));
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Dim size = x.dim(axis);
    if (size == shape[axis]) continue;
    if (assume_one(builder, size)) {
      x = rename_dims(x, with_dim(x.shape(), axis, 1));
      continue;
    }
    require(max(is_equal(size, shape[axis]), is_equal(size, 1)));
    x = size.is_constant() || assume_equal(builder, size, shape[axis])
            ? rename_dims(x, with_dim(x.shape(), axis, shape[axis]))
            : slice(x, axis, 0, shape[axis], is_less(1, size));
  }
  return builder.add(op::Broadcast{}, {x}, {x.dtype(), shape});
}

Value along_axis(Value vector, int axis, int rank) {
  return reshape(vector, with_dim(Shape(rank, 1), axis, vector.size()));
}

Value slice(Value x, int axis, const Dim& start, const Dim& size, const Dim& step) {
  return x.builder().add(op::Slice{axis, start, size == 1 ? 1 : step}, {x},
                         {x.dtype(), with_dim(x.shape(), axis, size)});
}

Value repeat_each(Value x, int axis, const Dim& times) {
  const Value repeated = broadcast(with_unit_axis(x, axis + 1), spliced(x.shape(), axis + 1, axis + 1, {times}));
  return reshape(repeated, with_dim(x.shape(), axis, x.dim(axis) * times));
}

Value pad(Value x, int axis, const Dim& before, const Dim& size, Value fill) {
  if (provably_at_most(before, 0) && provably_at_most(size - before, x.dim(axis))) return slice(x, axis, -before, size);
  return x.builder().add(op::Pad{axis, before}, {x, cast(fill, x.dtype())},
                         {x.dtype(), with_dim(x.shape(), axis, size)});
}

Value pad_zeros(Value x, int axis, const Dim& before, const Dim& size) {
  return pad(x, axis, before, size, x.builder().scalar(x.dtype(), 0));
}

Value window(Value x, int axis, const Dim& positions, const Dim& taps, int64_t stride, int64_t dilation) {
  return x.builder().add(op::Window{axis, stride, dilation}, {x},
                         {x.dtype(), spliced(x.shape(), axis, axis + 1, {positions, taps})});
}

Value concat(Values parts, int axis) {
  Type type = parts[0].type();
  Dim total;
  for (const Value& part : parts) {
    if (part.dtype() != type.dtype || part.rank() != parts[0].rank()) {
      fail(ErrorCode::InvalidModel, "{} and {} cannot be concatenated", parts[0].type(), part.type());
    }
    for (int other = 0; other < part.rank(); ++other) type.shape[other] = simpler(type.shape[other], part.dim(other));
    total = total + part.dim(axis);
  }
  for (Value& part : parts) {
    part = expect_shape(part, with_dim(type.shape, axis, part.dim(axis)),
                        "a part has shape {}, but to fit the others it must be {}");
  }
  type.shape[axis] = total;
  return parts[0].builder().add(op::Concat{axis}, parts, type);
}

Value stack(Values parts, int axis) {
  for (Value& part : parts) part = with_unit_axis(part, axis);
  return concat(std::move(parts), axis);
}

Value take(Value x, int axis, Value positions) {
  return x.builder().add(op::Gather{axis, true}, {x, positions},
                         {x.dtype(), spliced(x.shape(), axis, axis + 1, positions.shape())});
}

Value checked_positions(Value indices, const Dim& size) {
  if (!is_integer(indices.dtype())) fail(ErrorCode::InvalidModel, "indices must be integers, not {}", indices.dtype());
  return indices.builder().add(op::CheckIndex{size}, {cast(indices, DType::I64)}, {DType::I64, indices.shape()});
}

Value gather(Value x, int axis, Value positions) {
  return x.builder().add(op::Gather{axis, is_known_within(positions, x.dim(axis))}, {x, positions},
                         {x.dtype(), spliced(x.shape(), axis, axis + 1, positions.shape())});
}

}  // namespace keel
