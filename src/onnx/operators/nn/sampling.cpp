// Operators that read images at computed coordinates.
#include <algorithm>
#include <array>
#include <limits>

#include "ir/weighted_rows.h"
#include "onnx/import/registry.h"
#include "onnx/operators/nn/interpolation.h"
#include "onnx/operators/nn/sliding_window.h"
#include "onnx/operators/tensor/sort_and_search.h"

namespace keel::onnx {
namespace {

// Appends the row and the weight of every choice of one tap on each axis. `rows` numbers the image and the axes before
// `axis`.
void list_taps(const Shape& sizes, const std::vector<std::vector<Tap>>& taps, size_t axis, Value rows, Value weights,
               Values& listed) {
  if (axis == taps.size()) {
    listed.insert(listed.end(), {rows, weights});
    return;
  }
  for (const Tap& tap : taps[axis]) {
    list_taps(sizes, taps, axis + 1, rows * rows.builder().size(sizes[axis]) + tap.positions,
              weights && tap.weights ? weights * tap.weights : tap.weights, listed);
  }
}

// x has its channels first, and the result has them last. The taps' positions lie within x. Only a lone tap may lack a
// weight.
Value sample(Value x, Value images, const std::vector<std::vector<Tap>>& taps, MapOp combine = MapOp::Add) {
  const Shape sizes = subshape(x.shape(), 2, x.rank());
  Values operands{reshape(channels_last(x), {x.dim(0) * product(sizes), x.dim(1)})};
  list_taps(sizes, taps, 0, images, {}, operands);
  if (!operands[2]) return gather(operands[0], 0, operands[1]);
  if (combine != MapOp::Add) return combine_weighted_rows(operands, combine);
  return add_composite(std::make_shared<WeightedRows>(), operands,
                       [](const Values& given) { return Values{combine_weighted_rows(given)}; })[0];
}

Values grid_sample(NodeContext& node) {
  Builder& builder = node.builder();
  const Value x = node.input(0, 3);
  const DType dtype = interpolation_type(x.dtype());
  const int axes = x.rank() - 2;
  const std::string_view mode = node.choice("mode", {"linear", "bilinear", "nearest", "cubic", "bicubic"});
  const std::string_view padding = node.choice("padding_mode", {"zeros", "border", "reflection"});
  const bool corners = node.flag("align_corners");
  if (axes > 3) fail(ErrorCode::Unsupported, "more than 3 spatial axes are not supported");
  Value grid = node.input(1, x.rank());
  grid = expect_shape(cast(grid, dtype), spliced({x.dim(0), axes}, 1, 1, subshape(grid.shape(), 1, axes + 1)),
                      "the grid has shape {}, but the input needs {}");

  std::vector<std::vector<Tap>> taps;
  for (int axis = 0; axis < axes; ++axis) {
    const Dim& size = x.dim(axis + 2);
    const Value unit = take(grid, axes + 1, builder.size(axes - 1 - axis)) + 1.0;
    Value coordinates =
        corners ? unit / 2.0 * size_as(builder, size - 1, dtype) : (unit * size_as(builder, size, dtype) - 1.0) / 2.0;
    // Further out every tap is padding, and an infinite coordinate would make the weights NaN.
    if (padding != "reflection") coordinates = clip(coordinates, -2.0, size_as(builder, size + 1, dtype));
    taps.push_back(mode == "nearest"
                       ? std::vector<Tap>{{cast(map(MapOp::RoundEven, {coordinates}), DType::I64),
                                           where(is_nan(coordinates), coordinates, 1.0)}}
                       : taps_around(coordinates, mode.ends_with("cubic") ? std::optional(-0.75) : std::nullopt));
    for (Tap& tap : taps.back()) {
      const Value inside = padding == "reflection" ? mirrored(tap.positions, size, !corners)
                                                   : clip(tap.positions, 0.0, builder.size(size - 1));
      if (padding == "zeros") tap.weights = where(equal(inside, tap.positions), tap.weights, 0.0);
      tap.positions = inside;
    }
  }
  const Value y = sample(cast(x, dtype), along_axis(builder.iota(x.dim(0)), 0, axes + 1), taps);
  return {interpolated_as(channels_first(y), x.dtype())};
}

Values affine_grid(NodeContext& node) {
  Builder& builder = node.builder();
  Shape sizes = node.dims(node.input(1));
  if (sizes.size() < 3) fail(ErrorCode::InvalidModel, "its size needs a batch, channels and spatial axes");
  for (Dim& size : sizes) size = node.as_size(size);
  const int axes = static_cast<int>(sizes.size()) - 2;
  const Value theta =
      expect_shape(node.input(0), {sizes[0], axes, axes + 1}, "theta has shape {}, but the size needs {}");
  const DType dtype = register_type(theta.dtype());
  const auto column = [&](int index) {
    return reshape(slice(theta, 2, index, 1), spliced({sizes[0], axes}, 1, 1, Shape(axes, 1)));
  };
  Value grid = column(axes);
  for (int axis = 0; axis < axes; ++axis) {
    const Dim& size = sizes[axis + 2];
    const Value doubled = cast(builder.iota(size), dtype) * 2.0;
    const Value unit = node.flag("align_corners") ? doubled / size_as(builder, max(size - 1, 1), dtype)
                                                  : (doubled + 1.0) / size_as(builder, size, dtype);
    grid = grid + along_axis(unit - 1.0, axis + 1, axes + 2) * column(axes - 1 - axis);
  }
  return {grid};
}

// The samples of each box along one axis, as [box, bin, sample]. Boxes may need different numbers of samples.
struct BoxSamples {
  std::vector<Tap> taps;
  Value counts;  // [box, 1, 1]
  Value is_used;
};

BoxSamples box_samples(NodeContext& node, Value boxes, int coordinate, const Dim& size, int64_t bins) {
  Builder& builder = node.builder();
  const bool half_pixel =
      node.choice("coordinate_transformation_mode", {node.opset() < 16 ? "output_half_pixel" : "half_pixel",
                                                     "half_pixel", "output_half_pixel"}) == "half_pixel";
  const auto edge = [&](int index) {
    return along_axis(slice(boxes, 1, index, 1), 0, 3) * node.real("spatial_scale", 1) - (half_pixel ? 0.5 : 0.0);
  };
  const Value extent = edge(coordinate + 2) - edge(coordinate);
  const Value bin = (half_pixel ? extent : maximum(extent, 1.0)) / static_cast<double>(bins);
  const int64_t ratio = node.integer("sampling_ratio", 0);
  const Value counts =
      ratio > 0 ? broadcast(scalar_like(bin, static_cast<double>(ratio)), bin.shape()) : map(MapOp::Ceil, {bin});
  Value sample = cast(builder.iota(std::max<int64_t>(ratio, 0)), bin.dtype());
  const Value starts = edge(coordinate) + along_axis(cast(builder.iota(bins), bin.dtype()), 1, 3) * bin;
  if (ratio <= 0) {
    // Several samples in a bin are at least half a pixel apart. So however large a box is, only so many lie in the
    // image or beside it, and one box can neither exhaust memory nor, with a NaN, cut the samples of the others.
    const Value longest = reduce(ReduceOp::Max, where(is_nan(counts), 1.0, counts), {0});
    const Dim most = clamp(node.dim(cast(longest, DType::I64)), 1, 2 * size + 8);
    const Value skipped = minimum(floor((-1.0 - starts) * counts / bin) - 2.0, counts - 1.0);
    sample = cast(builder.iota(most), bin.dtype()) + where(less(0.0, skipped), skipped, 0.0);
  }
  const Value at = starts + (sample + 0.5) * bin / maximum(counts, 1.0);
  const Value is_used = less(sample, counts);
  const Value is_read = binary(MapOp::And, is_used,
                               binary(MapOp::And, at_most(-1.0, at), at_most(at, size_as(builder, size, bin.dtype()))));
  std::vector<Tap> taps = taps_around(clip(at, 0.0, size_as(builder, size - 1, bin.dtype())), std::nullopt);
  for (Tap& tap : taps) tap = {minimum(tap.positions, builder.size(size - 1)), where(is_read, tap.weights, 0.0)};
  return {taps, counts, is_used};
}

// From [box, bin, sample] along one axis to [box, bin y, sample y, bin x, sample x].
Value in_box_layout(Value x, int axis) {
  return reshape(x, spliced(x.shape(), axis == 0 ? 3 : 1, axis == 0 ? 3 : 1, {1, 1}));
}

// From that layout with channels to [box, bin y, bin x, channel].
Value over_samples(ReduceOp op, Value x) {
  return reshape(reduce(op, x, {2, 4}), {x.dim(0), x.dim(1), x.dim(3), x.dim(5)});
}

// The greatest of the samples that are used, or 0 if none is.
Value greatest_used(Value samples, Value is_used) {
  const Value mask = with_unit_axis(is_used, 5);
  const Value greatest = over_samples(ReduceOp::Max, where(mask, samples, -std::numeric_limits<double>::infinity()));
  return where(over_samples(ReduceOp::Max, mask), greatest, 0.0);
}

// The image that each box lies in.
Value image_numbers(NodeContext& node, const Dim& boxes) {
  return checked_positions(expect_shape(node.input(2), {boxes}, "the batch indices have shape {}, not {}"),
                           node.input(0).dim(0));
}

Values roi_align(NodeContext& node) {
  const ReduceOp op = node.choice("mode", {"avg", "max"}) == "max" ? ReduceOp::Max : ReduceOp::Sum;
  const Value x = cast(node.input(0, 4), register_type(node.input(0).dtype()));
  const Dim count = node.input(1, 2).dim(0);
  const Value boxes = cast(expect_shape(node.input(1), {count, 4}, "the boxes have shape {}, not {}"), x.dtype());
  const Integers bins{node.integer("output_height", 1), node.integer("output_width", 1)};
  if (x.rank() != 4 || bins[0] < 1 || bins[1] < 1)
    fail(ErrorCode::InvalidModel, "it needs an input with 4 axes and a positive output size");
  std::vector<std::vector<Tap>> taps;
  Value samples = scalar_like(x, 1);
  Value is_used = node.builder().scalar(DType::Bool, 1);
  for (int axis = 0; axis < 2; ++axis) {
    BoxSamples along = box_samples(node, boxes, 1 - axis, x.dim(axis + 2), bins[axis]);
    for (Tap& tap : along.taps) tap = {in_box_layout(tap.positions, axis), in_box_layout(tap.weights, axis)};
    is_used = both(is_used, in_box_layout(along.is_used, axis));
    taps.push_back(along.taps);
    samples = samples * along_axis(maximum(along.counts, 1.0), 0, 4);
  }
  // As ONNX defines the mode max, it also takes the place of the interpolation's sum.
  const Value values = sample(x, along_axis(image_numbers(node, count), 0, 5), taps, combiner(op));
  const Value y = op == ReduceOp::Max ? greatest_used(values, is_used) : over_samples(op, values) / samples;
  return {cast(channels_first(y), node.input(0).dtype())};
}

// TensorFlow's operator. The boxes are (top, left, bottom, right), as fractions of the image.
Values crop_and_resize(NodeContext& node) {
  Builder& builder = node.builder();
  const bool is_nearest = node.choice("mode", {"bilinear", "nearest"}) == "nearest";
  const Value x = widened(node.input(0, 4));
  const Dim count = node.input(1, 2).dim(0);
  const Value boxes = cast(expect_shape(node.input(1), {count, 4}, "the boxes have shape {}, not {}"), x.dtype());
  const Dims crop = node.dims(node.input(3));
  if (x.rank() != 4 || crop.size() != 2) fail(ErrorCode::InvalidModel, "it needs an input with 4 axes and two sizes");
  std::vector<std::vector<Tap>> taps;
  Value is_outside = builder.scalar(DType::Bool, 0);
  for (int axis = 0; axis < 2; ++axis) {
    const Dim size = node.as_size(crop[axis]);
    const Value last = size_as(builder, x.dim(axis + 2) - 1, x.dtype());
    const Value start = along_axis(slice(boxes, 1, axis, 1), 0, 3);
    const Value end = along_axis(slice(boxes, 1, axis + 2, 1), 0, 3);
    const Value steps = size_as(builder, size - 1, x.dtype());
    const Value step = along_axis(cast(builder.iota(size), x.dtype()), axis + 1, 3);
    // Rounding must not carry the last sample of a box that ends at the image's edge past it.
    const Value spaced = where(equal(step, steps), end * last, start * last + step * ((end - start) * last / steps));
    const Value at = where(less(0.0, steps), spaced, (start + end) * 0.5 * last);
    is_outside = either(is_outside, either(less(at, 0.0), less(last, at)));
    taps.push_back(taps_around(clip(is_nearest ? floor(at + 0.5) : at, 0.0, last), std::nullopt));
    taps.back().resize(is_nearest ? 1 : 2);
  }
  const Value y = sample(x, along_axis(image_numbers(node, count), 0, 3), taps);
  return {cast(channels_first(where(with_unit_axis(is_outside, 3), node.real("extrapolation_value", 0), y)),
               node.input(0).dtype())};
}

Values max_roi_pool(NodeContext& node) {
  Builder& builder = node.builder();
  const Value x = node.input(0, 4);
  const Value boxes =
      cast(expect_shape(node.input(1, 2), {node.input(1).dim(0), 5}, "the boxes have shape {}, not {}"), DType::F32);
  const auto bins = node.required<Integers>("pooled_shape");
  if (x.rank() != 4 || bins.size() != 2 || bins[0] < 1 || bins[1] < 1)
    fail(ErrorCode::InvalidModel, "it needs an input with 4 axes and two positive output sizes");
  const auto column = [&](int index) { return along_axis(slice(boxes, 1, index, 1), 0, 3); };
  const auto edge = [&](int index) {
    const Value at = column(index) * node.real("spatial_scale", 1);
    return where(less(at, 0.0), -floor(0.5 - at), floor(at + 0.5));
  };
  std::vector<std::vector<Tap>> taps;
  Value is_used = builder.scalar(DType::Bool, 1);
  for (int axis = 0; axis < 2; ++axis) {
    const Dim size = x.dim(axis + 2);
    const Value bin = maximum(edge(4 - axis) - edge(2 - axis) + 1.0, 1.0) / static_cast<double>(bins[axis]);
    const Value numbers = along_axis(cast(builder.iota(bins[axis]), DType::F32), 1, 3);
    const auto bound = [&](Value offset) {
      return clip(cast(offset + edge(2 - axis), DType::I64), 0.0, builder.size(size));
    };
    const Value starts = bound(floor(numbers * bin));
    const Value ends = bound(map(MapOp::Ceil, {(numbers + 1.0) * bin}));
    const Value positions = starts + builder.iota(max(node.dim(reduce_all(ReduceOp::Max, ends - starts)), 1));
    taps.push_back({{in_box_layout(minimum(positions, builder.size(size - 1)), axis), {}}});
    is_used = both(is_used, in_box_layout(less(positions, ends), axis));
  }
  const Value images = checked_positions(cast(along_axis(column(0), 0, 5), DType::I64), x.dim(0));
  return {channels_first(greatest_used(sample(x, images, taps), is_used))};
}

// The windows are sampled at their offsets, as in im2col, and the rest is a GEMM.
Values deformable_convolution(NodeContext& node) {
  Builder& builder = node.builder();
  const Value x = widened(node.input(0, 3));
  const Value w = widened(node.input(1, x.rank()));
  const int axes = x.rank() - 2;
  if (w.rank() != x.rank() || axes > 3)
    fail(ErrorCode::Unsupported, "it needs an input and weights with 1 to 3 spatial axes");
  node.ignore("kernel_shape");  // the weights have it
  Integers kernel;
  for (int i = 0; i < axes; ++i) kernel.push_back(fixed_size(w.dim(i + 2), "the kernel's shape"));
  SlidingWindow window = read_window(node, kernel);
  const Shape positions = window_positions(window, channels_last(x));
  const Shape kernel_shape(kernel.begin(), kernel.end());
  const Dim parts = node.integer("offset_group", 1);
  const Dim groups = node.integer("group", 1);
  const Value parted = split_axis(x, 1, parts, "{} channels do not make {} offset groups");

  // Everything is laid out as [image and offset group, tap, position].
  const Shape layout{x.dim(0) * parts, product(kernel_shape), product(positions)};
  const auto per_tap = [&](size_t index, int64_t count) {
    const Value given =
        expect_shape(widened(node.input(index)), spliced(positions, 0, 0, {x.dim(0), parts * layout[1] * count}),
                     "its offsets or its mask have shape {}, but the windows need {}");
    return reshape(given, spliced(layout, 2, 2, {count}));
  };
  const auto steps = [&](const Shape& shape, int axis, int64_t step) {
    return flat(broadcast(along_axis(builder.iota(shape[axis]), axis, axes), shape)) * builder.size(step);
  };
  std::vector<std::vector<Tap>> taps;
  for (int i = 0; i < axes; ++i) {
    const SlidingAxis& axis = window.axes[i];
    const Value grid = along_axis(steps(kernel_shape, i, axis.dilation), 0, 2) + steps(positions, i, axis.stride) -
                       builder.size(axis.before);
    taps.push_back(taps_around(take(per_tap(2, axes), 2, builder.size(i)) + cast(grid, x.dtype()), std::nullopt));
    for (Tap& tap : taps.back()) {
      const Value inside = clip(tap.positions, 0.0, builder.size(x.dim(i + 2) - 1));
      tap = {inside, where(equal(inside, tap.positions), tap.weights, 0.0)};
    }
  }
  Value values = sample(reshape(parted, spliced(parted.shape(), 0, 2, {layout[0]})),
                        along_axis(builder.iota(layout[0]), 0, 3), taps);
  if (node.has_input(4)) values = values * with_unit_axis(reshape(per_tap(4, 1), layout), 3);

  const Value patches = reshape(channels_first(values), {x.dim(0), x.dim(1), layout[1], layout[2]});
  const Value grouped = split_axis(patches, 1, groups, "{} channels do not make {} groups");
  const Value filters = split_axis(w, 0, groups, "{} filters do not make {} groups");
  const Value y = reshape(matrix_product(reshape(filters, {groups, filters.dim(1), w.dim(1) * layout[1]}),
                                         reshape(grouped, {x.dim(0), groups, grouped.dim(2) * layout[1], layout[2]})),
                          spliced(positions, 0, 0, {x.dim(0), w.dim(0)}));
  const Value bias =
      node.has_input(3) ? broadcast(along_axis(widened(node.input(3)), 1, y.rank()), y.shape()) : Value();
  return {cast(plus_optional(y, bias), node.input(0).dtype())};
}

}  // namespace

Operators sampling_operators() {
  static constexpr auto kRows = std::to_array<Operator>({
      {"GridSample", grid_sample},
      {"com.microsoft.GridSample", grid_sample},
      {"AffineGrid", affine_grid},
      {"RoiAlign", roi_align},
      {"com.microsoft.CropAndResize", crop_and_resize},
      {"MaxRoiPool", max_roi_pool},
      {"DeformConv", deformable_convolution},
  });
  return kRows;
}

}  // namespace keel::onnx
