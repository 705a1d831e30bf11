// Gathers and scatters.
#include <array>

#include "onnx/import/registry.h"
#include "onnx/operators/tensor/sort_and_search.h"

namespace keel::onnx {
namespace {

Values gather_axis(NodeContext& node) {
  const Value x = node.input(0);
  const int axis = to_axis(node.integer("axis", 0), x.rank());
  return {gather(x, axis, checked_positions(node.input(1), x.dim(axis)))};
}

struct ElementPositions {
  Value flat;
  bool in_range = false;  // guards have checked the indices, so no run sees a bad one
};

// For each index, the flat position in x: its own coordinates, with the index in place of the one along `axis`.
ElementPositions element_positions(NodeContext& node, Value x, Value indices) {
  const int axis = to_axis(node.integer("axis", 0), x.rank());
  if (indices.rank() != x.rank())
    fail(ErrorCode::InvalidModel, "the indices have {} axes, but the data has {}", indices.rank(), x.rank());
  Builder& builder = node.builder();
  const Dims strides = dense_strides(x.shape());
  const Value checked = checked_positions(indices, x.dim(axis));
  Value flat = checked * builder.size(strides[axis]);
  for (int other = 0; other < x.rank(); ++other) {
    if (other == axis) continue;
    builder.require(is_at_most(indices.dim(other), x.dim(other)), "indices of shape {} do not fit data of shape {}",
                    {indices.shape(), x.shape()});
    if (indices.dim(other) != 1)
      flat = flat + along_axis(builder.iota(indices.dim(other)), other, x.rank()) * builder.size(strides[other]);
  }
  return {flat, checked.as<op::CheckIndex>() == nullptr};
}

// x as rows, and the row that each index tuple names. The first `batch` axes of both are shared.
struct TupleRows {
  Value rows;
  Value positions;
};

TupleRows tuple_rows(NodeContext& node, Value x, Value indices, int batch) {
  Builder& builder = node.builder();
  const Shape tuples = subshape(indices.shape(), 0, indices.rank() - 1);
  const int64_t length = fixed_size(indices.dim(-1), "the last size of the indices");
  if (length > x.rank() - batch) {
    fail(ErrorCode::InvalidModel, "tuples of {} indices do not fit data of shape {}", indices.dim(-1),
         shape_text(x.shape()));
  }
  const int depth = batch + static_cast<int>(length);
  Value flat = broadcast(builder.size(0), tuples);
  for (int axis = 0; axis < depth; ++axis) {
    if (axis < batch) {
      builder.require(is_equal(x.dim(axis), tuples[axis]), "the shapes {} and {} differ in a batch axis",
                      {x.shape(), indices.shape()});
    }
    const Value position =
        axis < batch
            ? along_axis(builder.iota(tuples[axis]), axis, indices.rank() - 1)
            : checked_positions(reshape(slice(indices, indices.rank() - 1, axis - batch, 1), tuples), x.dim(axis));
    flat = flat * builder.size(x.dim(axis)) + position;
  }
  return {reshape(x, spliced(x.shape(), 0, depth, {product(subshape(x.shape(), 0, depth))})), flat};
}

Values gather_elements(NodeContext& node) {
  const Value x = node.input(0);
  const auto [positions, in_range] = element_positions(node, x, node.input(1));
  return {in_range ? take(flat(x), 0, positions) : gather(flat(x), 0, positions)};
}

Values gather_tuples(NodeContext& node) {
  const Value indices = node.input(1, 1);
  const auto [rows, positions] =
      tuple_rows(node, node.input(0), indices, to_axis(node.integer("batch_dims", 0), indices.rank()));
  return {gather(rows, 0, positions)};
}

// Each row's sum, divided by the number of its updates and one for itself. Integers round down.
Value averaged_rows(Value sums, Value positions) {
  const Value ones = broadcast(sums.builder().size(1), {positions.size(), 1});
  const Value counts = cast(scattered(sums.dim(0), positions, ones, ReduceOp::Sum) + 1.0, sums.dtype());
  if (is_float(sums.dtype())) return sums / counts;
  return sums / counts - cast(less(binary(MapOp::Rem, sums, counts), 0.0), sums.dtype());
}

Values scatter_rows(NodeContext& node, Value rows, Value positions) {
  const std::string_view reduction = node.choice("reduction", {"none", "add", "mul", "min", "max", "mean"});
  const bool averages = reduction == "mean";
  op::Scatter scatter;
  if (reduction == "add" || averages) scatter.combine = ReduceOp::Sum;
  if (reduction == "mul") scatter.combine = ReduceOp::Product;
  if (reduction == "min" || reduction == "max") scatter.combine = reduction == "min" ? ReduceOp::Min : ReduceOp::Max;
  Value updates = expect_shape(node.input(2), spliced(rows.shape(), 0, 1, positions.shape()),
                               "the updates have shape {}, but the indices need {}");
  if (updates.dtype() != rows.dtype())
    fail(ErrorCode::InvalidModel, "the updates are {}, but the data is {}", updates.dtype(), rows.dtype());
  DType dtype = scatter.combine ? kernel_type(rows.dtype()) : rows.dtype();
  // A sum may overflow where the mean does not.
  if (averages) dtype = is_float(dtype) ? DType::F64 : DType::I64;
  const Dim columns = product(subshape(rows.shape(), 1, rows.rank()));
  const Value data = cast(reshape(rows, {rows.dim(0), columns}), dtype);
  updates = cast(reshape(updates, {positions.size(), columns}), dtype);
  const Value result =
      node.builder().add(scatter, {data, reshape(positions, {positions.size()}), updates}, data.type());
  return {reshape(cast(averages ? averaged_rows(result, positions) : result, rows.dtype()), node.input(0).shape())};
}

Values scatter_elements(NodeContext& node) {
  const Value x = node.input(0);
  return scatter_rows(node, reshape(x, {x.size()}), element_positions(node, x, node.input(1)).flat);
}

Values scatter_tuples(NodeContext& node) {
  const auto [rows, positions] = tuple_rows(node, node.input(0), node.input(1, 1), 0);
  return scatter_rows(node, rows, positions);
}

Values reverse_sequence(NodeContext& node) {
  Builder& builder = node.builder();
  const int time_axis = to_axis(node.integer("time_axis", 0), 2);
  if (node.integer("batch_axis", 1) != 1 - time_axis)
    fail(ErrorCode::InvalidModel, "its batch and time axes must be 0 and 1");
  const Value x = move_axis(node.input(0, 2), time_axis, 1);
  const Value lengths =
      along_axis(cast(expect_shape(node.input(1), {x.dim(0)}, "the lengths have shape {}, not {}"), DType::I64), 0, 2);
  const Value times = builder.iota(x.dim(1));
  const Value sources = checked_positions(where(less(times, lengths), lengths - 1.0 - times, times), x.dim(1));
  const Value rows = reshape(x, spliced(x.shape(), 0, 2, {x.dim(0) * x.dim(1)}));
  return {move_axis(gather(rows, 0, along_axis(builder.iota(x.dim(0)), 0, 2) * builder.size(x.dim(1)) + sources), 1,
                    time_axis)};
}

}  // namespace

Operators indexing_operators() {
  static constexpr auto kRows = std::to_array<Operator>({
      {"Gather", gather_axis},
      {"GatherElements", gather_elements},
      {"GatherND", gather_tuples},
      {"ScatterElements", scatter_elements},
      {"Scatter", scatter_elements},
      {"ScatterND", scatter_tuples},
      {"ReverseSequence", reverse_sequence},
  });
  return kRows;
}

}  // namespace keel::onnx
