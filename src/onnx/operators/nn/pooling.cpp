// Pooling, as a reduction over windows.
#include <algorithm>
#include <array>
#include <limits>

#include "base/function_ref.h"
#include "ir/col2im.h"
#include "ir/composite.h"
#include "onnx/import/registry.h"
#include "onnx/operators/nn/sliding_window.h"
#include "onnx/operators/tensor/sort_and_search.h"

namespace keel::onnx {
namespace {

struct Pool {
  Value x;  // channels last
  SlidingWindow window;
  Shape positions;
  bool keeps_idle_taps = false;  // those that meet only padding
};

// Unlike a convolution's, a pool's window may be wider than the padded axis. The result is then empty, except that
// ONNX Runtime clips one window that overhangs by less than a stride, and models rely on that for small images.
Dim pool_count(Builder& builder, const SlidingAxis& axis, const Dim& size, bool rounds_up) {
  const Dim room = axis.room_in(size);
  const Dim rounded_up = ceil_div(room, axis.stride) + 1;
  axis.require_fit(builder, is_at_most(0, rounded_up), size);
  // Rounding up may add a window, but not one that starts in the padding.
  Dim overhanging = max(min(rounded_up, ceil_div(size + axis.before, axis.stride)), 0);
  if (rounds_up) return overhanging;
  const Dim whole = max(floor_div(room, axis.stride) + 1, 0);
  const bool never_clips = axis.stride == 1 || axis.dilation > 1 || builder.assume(is_at_most(0, room));
  return never_clips ? whole : max(whole, min(overhanging, 1));
}

Pool read_pool(NodeContext& node) {
  const Value x = channels_last(node.input(0, 3));
  const auto taps = node.required<Integers>("kernel_shape");
  if (std::ssize(taps) != x.rank() - 2)
    fail(ErrorCode::InvalidModel, "kernel_shape has {} sizes for {} spatial axes", taps.size(), x.rank() - 2);
  Pool pool{x, read_window(node, taps), {}};
  const bool rounds_up = node.flag("ceil_mode");
  if (pool.window.pads_to_same()) pool.positions = window_positions(pool.window, x);
  for (int i = static_cast<int>(pool.positions.size()); i < std::ssize(taps); ++i)
    pool.positions.push_back(pool_count(node.builder(), pool.window.axes[i], x.dim(i + 1), rounds_up));
  return pool;
}

// Taps that only ever fall on padding are left out, so a kernel far larger than the input costs only what the input
// does.
Value windows_along(Value x, int at, const SlidingAxis& axis, const Dim& positions, Value fill, bool keeps_idle_taps) {
  // Up to this many taps, keeping their number fixed gains more than leaving some out could.
  constexpr int64_t kFewTaps = 16;
  const Dim travel = (positions - 1) * axis.stride;
  Dim first = 0;
  Dim taps = axis.taps;
  if (!keeps_idle_taps && axis.taps > kFewTaps) {
    first = ceil_div(max(axis.before - travel, 0), axis.dilation);
    taps = max(min(taps, ceil_div(x.dim(at) + axis.before, axis.dilation)) - first, 1);
  }
  const Dim reach = max(travel + (taps - 1) * axis.dilation + 1, 0);
  return window(pad(x, at, axis.before - first * axis.dilation, reach, fill), at, positions, taps, axis.stride,
                axis.dilation);
}

// Returns the windows as [batch, (position, tap)..., channel].
Value windows_of(const Pool& pool, Value fill) {
  Value x = pool.x;
  for (int i = static_cast<int>(pool.positions.size()); i >= 1; --i)
    x = windows_along(x, i, pool.window.axes[i - 1], pool.positions[i - 1], fill, pool.keeps_idle_taps);
  return x;
}

std::vector<int> tap_axes(const Pool& pool) {
  std::vector<int> axes = axis_range(1, pool.x.rank() - 1);
  for (int& axis : axes) axis *= 2;
  return axes;
}

Value reduce_windows(ReduceOp op, const Pool& pool, Value fill) {
  return reshape(reduce(op, windows_of(pool, fill), tap_axes(pool)),
                 spliced(pool.x.shape(), 1, pool.x.rank() - 1, pool.positions));
}

// The flat position in the input of the first greatest element of each window.
Value greatest_positions(NodeContext& node, const Pool& pool, Value greatest, Value least) {
  Builder& builder = node.builder();
  const Shape& shape = node.input(0).shape();
  const int rank = pool.x.rank();
  Pool numbers = pool;
  numbers.x = channels_last(reshape(builder.iota(product(shape)), shape));
  const Value none = builder.size(product(shape));
  const Value candidates = windows_of(pool, least);
  // A window that holds a NaN gives NaN, which equals nothing.
  const Value is_greatest =
      either(equal(candidates, reshape(greatest, reduce(ReduceOp::Max, candidates, tap_axes(pool)).shape())),
             is_nan(candidates));
  const Value first = reshape(
      reduce(ReduceOp::Min, where(is_greatest, windows_of(numbers, none), none), tap_axes(pool)), greatest.shape());
  if (!node.flag("storage_order")) return first;
  std::vector<int> column_major = axis_range(0, rank);
  std::reverse(column_major.begin() + 2, column_major.end());
  return gather(flat(transpose(reshape(builder.iota(product(shape)), permuted(shape, column_major)), column_major)), 0,
                first);
}

Values max_pool(NodeContext& node) {
  node.ignore("storage_order");  // concerns only the positions
  const Pool pool = read_pool(node);
  const DType dtype = pool.x.dtype();
  const double lowest = dtype == DType::I8 ? -128 : -std::numeric_limits<double>::infinity();
  const Value least = node.builder().scalar(dtype, is_unsigned(dtype) ? 0 : lowest);
  const Value greatest = reduce_windows(ReduceOp::Max, pool, least);
  return {channels_first(greatest),
          node.wants_output(1) ? channels_first(greatest_positions(node, pool, greatest, least)) : Value()};
}

Values channels_last_max_pool(NodeContext& node) {
  return {channels_last(node.lower_as("MaxPool", {channels_first(node.input(0, 3))})[0])};
}

// (sum of |x|^p)^(1/p)
Values lp_sum(NodeContext& node, Value x, FunctionRef<Value(Value)> sum) {
  const double p = node.opset() < 2 ? node.real("p", 2) : static_cast<double>(node.integer("p", 2));
  const Value powers = binary(MapOp::Pow, abs(cast(x, register_type(x.dtype()))), p);
  return {cast(binary(MapOp::Pow, sum(powers), 1 / p), x.dtype())};
}

Values lp_pool(NodeContext& node) {
  Pool pool = read_pool(node);
  return lp_sum(node, pool.x, [&](Value powers) {
    pool.x = powers;
    return channels_first(reduce_windows(ReduceOp::Sum, pool, scalar_like(powers, 0)));
  });
}

Values global_lp_pool(NodeContext& node) {
  return lp_sum(node, node.input(0, 2),
                [](Value powers) { return reduce(ReduceOp::Sum, powers, axis_range(2, powers.rank())); });
}

Values average_pool(NodeContext& node) {
  Pool pool = read_pool(node);
  pool.x = cast(pool.x, register_type(pool.x.dtype()));
  const Value zero = scalar_like(pool.x, 0);
  const bool counts_padding = node.flag("count_include_pad");
  // What a window overhangs past the padding does not count, but for ONNX Runtime's clipped window before opset 19.
  const bool counts_every_tap = counts_padding && !node.flag("ceil_mode") && node.opset() < 19;
  Value count = scalar_like(pool.x, 1);
  for (int i = 0; i < std::ssize(pool.positions); ++i) {
    SlidingAxis axis = pool.window.axes[i];
    if (counts_every_tap) {
      count = count * static_cast<double>(axis.taps);
      continue;
    }
    const Dim counted = pool.x.dim(i + 1) + (counts_padding ? axis.before + axis.after : 0);
    if (counts_padding) axis.before = 0;
    const Value ones =
        windows_along(broadcast(scalar_like(pool.x, 1), {counted}), 0, axis, pool.positions[i], zero, false);
    count = count * along_axis(reduce(ReduceOp::Sum, ones, {1}), i + 1, pool.x.rank());
  }
  const Value sums = reduce_windows(ReduceOp::Sum, pool, zero);
  return {channels_first(cast(sums / count, node.input(0).dtype()))};
}

Values global_average_pool(NodeContext& node) { return {mean(node.input(0, 2), axis_range(2, node.input(0).rank()))}; }

Values global_max_pool(NodeContext& node) {
  return {reduce(ReduceOp::Max, node.input(0, 2), axis_range(2, node.input(0).rank()))};
}

// The positions of an image's pixels, as the channels-last image that a pool would read.
Value numbered_pixels(Builder& builder, const Shape& image) {
  return reshape(builder.iota(product(image)), spliced({1, 1}, 1, 1, image));
}

// Each column is added to the image at the positions that a pool would read it from.
Value add_up_columns(Value columns, Pool pool, const Shape& shape) {
  const Shape image = subshape(shape, 2, static_cast<int>(shape.size()));
  pool.x = numbered_pixels(columns.builder(), image);
  const Value windows = windows_of(pool, columns.builder().size(-1));
  std::vector<int> taps_first = axis_range(0, windows.rank());
  std::ranges::stable_partition(taps_first, [](int axis) { return axis % 2 == 0; });
  const Value targets = flat(transpose(windows, taps_first));
  const Value updates =
      cast(transposed(reshape(columns, {shape[0] * shape[1], targets.size()})), kernel_type(columns.dtype()));
  const Value sums = scattered(product(image), targets, updates, ReduceOp::Sum);
  return reshape(cast(transposed(sums), columns.dtype()), shape);
}

Values columns_to_image(NodeContext& node) {
  const Value x = node.input(0, 3);
  Shape image = node.dims(node.input(1));
  for (Dim& size : image) size = node.as_size(size);
  const Integers taps = node.constant_input(2).integers();
  if (taps.size() != image.size() || taps.empty()) fail(ErrorCode::InvalidModel, "its image and block differ in rank");
  Pool pool{numbered_pixels(node.builder(), image), read_window(node, taps), {}, true};
  pool.positions = window_positions(pool.window, pool.x);
  const Dim block = product(Shape(taps.begin(), taps.end()));
  const Dim channels = floor_div(x.dim(1), block);
  const Value columns = expect_shape(x, {x.dim(0), channels * block, product(pool.positions)},
                                     "the input has shape {}, but the blocks need {}");
  const auto kind = std::make_shared<Col2Im>();
  for (size_t i = 0; i < image.size(); ++i) {
    const SlidingAxis& axis = pool.window.axes[i];
    kind->axes.push_back({image[i], pool.positions[i], axis.before, axis.taps, axis.stride, axis.dilation});
  }
  return add_composite(kind, {columns}, [&](const Values& given) {
    return Values{add_up_columns(given[0], pool, spliced(image, 0, 0, {x.dim(0), channels}))};
  });
}

// The indices are flat positions in the output, as MaxPool gives them for an input of that shape.
Values max_unpool(NodeContext& node) {
  const Value x = node.input(0, 3);
  const SlidingWindow window = read_window(node, node.required<Integers>("kernel_shape"));
  if (std::ssize(window.axes) != x.rank() - 2)
    fail(ErrorCode::InvalidModel, "kernel_shape has {} sizes for {} spatial axes", window.axes.size(), x.rank() - 2);
  Shape shape = x.shape();
  for (size_t i = 0; i < window.axes.size(); ++i) {
    const SlidingAxis& axis = window.axes[i];
    shape[i + 2] = (shape[i + 2] - 1) * axis.stride + axis.span() - axis.before - axis.after;
  }
  if (node.has_input(2)) shape = node.dims(node.input(2));
  for (Dim& size : shape) size = node.as_size(size);
  const Value indices = expect_shape(node.input(1), x.shape(), "the indices have shape {}, but the input has {}");
  return {reshape(scattered(product(shape), checked_positions(indices, product(shape)), flat(x)), shape)};
}

}  // namespace

Operators pooling_operators() {
  static constexpr auto kRows = std::to_array<Operator>({
      {"MaxPool", max_pool},
      {"com.microsoft.NhwcMaxPool", channels_last_max_pool},
      {"AveragePool", average_pool},
      {"GlobalAveragePool", global_average_pool},
      {"GlobalMaxPool", global_max_pool},
      {"LpPool", lp_pool},
      {"GlobalLpPool", global_lp_pool},
      {"MaxUnpool", max_unpool},
      {"Col2Im", columns_to_image},
  });
  return kRows;
}

}  // namespace keel::onnx
