// Pooling, as a reduction over windows.
#include <array>
#include <limits>

#include "onnx/operators/sliding_window.h"
#include "onnx/registry.h"

namespace keel::onnx {
namespace {

struct Pool {
  Value x;  // channels last
  SlidingWindow window;
  Shape positions;
};

Pool read_pool(NodeContext& node) {
  const Value x = channels_last(node.input(0, 3));
  const auto taps = node.required<Integers>("kernel_shape");
  if (std::ssize(taps) != x.rank() - 2)
    fail(ErrorCode::InvalidModel, "kernel_shape has {} sizes for {} spatial axes", taps.size(), x.rank() - 2);
  Pool pool{x, read_window(node, taps), {}};
  pool.positions = window_positions(pool.window, x, node.flag("ceil_mode"));
  return pool;
}

Value windows_along(Value x, int at, const SlidingAxis& axis, const Dim& positions, Value fill) {
  const Dim reach = max((positions - 1) * axis.stride + axis.span(), 0);
  return window(pad(x, at, axis.before, reach, fill), at, positions, axis.taps, axis.stride, axis.dilation);
}

Value reduce_windows(ReduceOp op, const Pool& pool, Value fill) {
  Value x = pool.x;
  std::vector<int> tap_axes;
  for (int i = static_cast<int>(pool.positions.size()); i >= 1; --i) {
    x = windows_along(x, i, pool.window.axes[i - 1], pool.positions[i - 1], fill);
    tap_axes.push_back(2 * i);
  }
  return reshape(reduce(op, x, tap_axes), spliced(pool.x.shape(), 1, pool.x.rank() - 1, pool.positions));
}

Values max_pool(NodeContext& node) {
  node.ignore("storage_order");  // concerns the indices, which are not supported
  const Pool pool = read_pool(node);
  const DType dtype = pool.x.dtype();
  const double least = dtype == DType::I8 ? -128 : -std::numeric_limits<double>::infinity();
  return {channels_first(
      reduce_windows(ReduceOp::Max, pool, node.builder().scalar(dtype, is_unsigned(dtype) ? 0 : least)))};
}

Values average_pool(NodeContext& node) {
  Pool pool = read_pool(node);
  pool.x = cast(pool.x, register_type(pool.x.dtype()));
  const Value zero = scalar_like(pool.x, 0);
  const bool counts_padding = node.flag("count_include_pad");
  Value count = scalar_like(pool.x, 1);
  for (int i = 0; i < std::ssize(pool.positions); ++i) {
    // What a window overhangs past the padding never counts.
    SlidingAxis axis = pool.window.axes[i];
    const Dim counted = pool.x.dim(i + 1) + (counts_padding ? axis.before + axis.after : 0);
    if (counts_padding) axis.before = 0;
    const Value ones = windows_along(broadcast(scalar_like(pool.x, 1), {counted}), 0, axis, pool.positions[i], zero);
    count = count * along_axis(reduce(ReduceOp::Sum, ones, {1}), i + 1, pool.x.rank());
  }
  const Value sums = reduce_windows(ReduceOp::Sum, pool, zero);
  return {channels_first(cast(sums / count, node.input(0).dtype()))};
}

Values global_average_pool(NodeContext& node) { return {mean(node.input(0, 2), axis_range(2, node.input(0).rank()))}; }

Values global_max_pool(NodeContext& node) {
  return {reduce(ReduceOp::Max, node.input(0, 2), axis_range(2, node.input(0).rank()))};
}

}  // namespace

Operators pooling_operators() {
  static constexpr auto kRows = std::to_array<Operator>({
      {"MaxPool", max_pool},
      {"AveragePool", average_pool},
      {"GlobalAveragePool", global_average_pool},
      {"GlobalMaxPool", global_max_pool},
  });
  return kRows;
}

}  // namespace keel::onnx
