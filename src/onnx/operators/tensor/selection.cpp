// Operators that pick elements by their values.
#include <array>
#include <limits>

#include "onnx/import/registry.h"
#include "onnx/operators/tensor/sort_and_search.h"

namespace keel::onnx {
namespace {

// result[row, i] = x[row * stride + order[row, i]], for an x whose first axis runs over all rows.
Value take_by_row(Value x, Value row_numbers, const Dim& stride, Value order) {
  return take(x, 0, along_axis(row_numbers, 0, 2) * x.builder().size(stride) + order);
}

// Turns flat positions into coordinates, one value for each axis of `shape`.
Values coordinates(Value positions, const Shape& shape) {
  Builder& builder = positions.builder();
  const Dims strides = dense_strides(shape);
  Values result;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    result.push_back(binary(MapOp::Rem, positions / builder.size(strides[axis]), builder.size(shape[axis])));
  }
  return result;
}

Values top_k(NodeContext& node) {
  node.ignore("sorted");
  const int axis = to_axis(node.integer("axis", -1), node.input(0).rank());
  const int last = node.input(0).rank() - 1;
  const Value x = move_axis(node.input(0), axis, last);
  const Dim k = node.as_size(node.has_input(1) ? node.dim(node.input(1)) : node.required<int64_t>("k"));
  node.builder().require(is_at_most(k, x.dim(-1)), "k is {}, but the axis has size {}", {{k}, {x.dim(-1)}});
  const Value rows = reshape(x, {product(subshape(x.shape(), 0, last)), x.dim(-1)});
  const Value order = sort_order(rows, node.flag("largest", true), k);
  const auto restored = [&](Value v) { return move_axis(reshape(v, with_dim(x.shape(), last, k)), last, axis); };
  return {restored(take_by_row(flat(rows), node.builder().iota(rows.dim(0)), rows.dim(1), order)), restored(order)};
}

Values non_zero(NodeContext& node) {
  const Value x = node.input(0);
  return {stack(coordinates(true_positions(node, cast(x, DType::Bool)), x.rank() == 0 ? Shape{1} : x.shape()), 0)};
}

Values compress(NodeContext& node) {
  const std::optional<int64_t> given = node.find<int64_t>("axis");
  const Value x = given ? node.input(0) : flat(node.input(0));
  const int axis = to_axis(given.value_or(0), x.rank());
  const Value mask = flat(cast(node.input(1), DType::Bool));
  return {take(x, axis, true_positions(node, slice(mask, 0, 0, min(mask.dim(0), x.dim(axis)))))};
}

// Returns each box as its two low and then its two high coordinates.
Value box_corners(Value boxes, bool centred) {
  const Value first = slice(boxes, 2, 0, 2);
  const Value second = slice(boxes, 2, 2, 2);
  if (centred) return concat({first - second / 2.0, first + second / 2.0}, 2);
  return concat({minimum(first, second), maximum(first, second)}, 2);
}

Values non_max_suppression(NodeContext& node) {
  Builder& builder = node.builder();
  const Value scores = cast(node.input(1), DType::F32);
  if (scores.rank() != 3) fail(ErrorCode::InvalidModel, "the scores need 3 axes, not {}", scores.rank());
  const Dim count = scores.dim(2);
  const Value boxes = expect_shape(cast(node.input(0), DType::F32), {scores.dim(0), count, 4},
                                   "the boxes have shape {}, but the scores need {}");
  const Value corners = reshape(box_corners(boxes, node.flag("center_point_box")), {scores.dim(0) * count, 4});

  // One row for each image and class, best box first.
  const Value rows = builder.iota(scores.dim(0) * scores.dim(1));
  Value keys = reshape(scores, {rows.dim(0), count});
  Dim most_candidates = count;
  Value candidate_counts = builder.size(count);
  if (node.has_input(4)) {
    // Few boxes pass the score threshold, and knowing how few spares sorting the rest.
    const Value passes = less(cast(node.scalar_input(4), DType::F32), keys);
    keys = where(passes, keys, -std::numeric_limits<double>::infinity());
    candidate_counts = cast(reduce(ReduceOp::Sum, cast(passes, DType::I32), {1}), DType::I64);
    most_candidates = clamp(node.dim(reduce(ReduceOp::Max, candidate_counts, {0})), 0, count);
  }
  const Value order = sort_order(keys, true, most_candidates);
  const Value ranked_boxes = take_by_row(corners, rows / builder.size(scores.dim(1)), count, order);
  const Value candidates = broadcast(less(builder.iota(most_candidates), candidate_counts), order.shape());
  const Value threshold = node.has_input(3) ? cast(node.scalar_input(3), DType::F32) : builder.scalar(DType::F32, 0);
  const Dim limit = node.has_input(2) ? clamp(node.dim(node.input(2)), 0, count) : 0;
  const Value kept =
      builder.add(op::NonMaxSuppression{limit}, {ranked_boxes, candidates, flat(threshold)}, candidates.type());

  const Value positions = true_positions(node, kept);
  Values selected = coordinates(positions, with_dim(scores.shape(), 2, most_candidates));
  selected[2] = take(flat(order), 0, positions);
  return {stack(selected, 1)};
}

}  // namespace

Operators selection_operators() {
  static constexpr auto kRows = std::to_array<Operator>({
      {"TopK", top_k},
      {"NonZero", non_zero},
      {"Compress", compress},
      {"NonMaxSuppression", non_max_suppression},
  });
  return kRows;
}

}  // namespace keel::onnx
