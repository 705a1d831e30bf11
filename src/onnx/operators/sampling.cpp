// Operators that read images at computed coordinates.
#include <array>

#include "onnx/operators/interpolation.h"
#include "onnx/operators/sliding_window.h"
#include "onnx/registry.h"

namespace keel::onnx {
namespace {

// Sums over every choice of one tap on each axis. `pixels` is [image and position, channel]; `rows` numbers the image
// and the axes before `axis`.
Value weighted_sum(Value pixels, const Shape& sizes, const std::vector<std::vector<Tap>>& taps, size_t axis, Value rows,
                   Value weights) {
  if (axis == taps.size()) {
    const Value picked = gather(pixels, 0, rows);
    // A point outside the image must not bring in an infinite neighbour as NaN.
    return weights ? where(equal(with_unit_axis(weights, weights.rank()), 0.0), 0.0,
                           picked * with_unit_axis(weights, weights.rank()))
                   : picked;
  }
  Value sum;
  for (const Tap& tap : taps[axis]) {
    const Value joint = weights && tap.weights ? weights * tap.weights : tap.weights;
    const Value term =
        weighted_sum(pixels, sizes, taps, axis + 1, rows * rows.builder().size(sizes[axis]) + tap.positions, joint);
    sum = sum ? sum + term : term;
  }
  return sum;
}

// x has its channels first, and the result has them last. The taps' positions lie within x.
Value sample(Value x, Value images, const std::vector<std::vector<Tap>>& taps) {
  const Shape sizes = subshape(x.shape(), 2, x.rank());
  return weighted_sum(reshape(channels_last(x), {x.dim(0) * product(sizes), x.dim(1)}), sizes, taps, 0, images, {});
}

Values grid_sample(NodeContext& node) {
  Builder& builder = node.builder();
  const Value x = node.input(0, 3);
  const DType dtype = x.dtype() == DType::F64 ? DType::F64 : DType::F32;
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
    const Value coordinates =
        corners ? unit / 2.0 * size_as(builder, size - 1, dtype) : (unit * size_as(builder, size, dtype) - 1.0) / 2.0;
    taps.push_back(
        mode == "nearest"
            ? std::vector<Tap>{{cast(map(MapOp::RoundEven, {coordinates}), DType::I64), builder.scalar(dtype, 1)}}
            : taps_around(coordinates, mode.ends_with("cubic") ? std::optional(-0.75) : std::nullopt));
    for (Tap& tap : taps.back()) {
      const Value inside = padding == "reflection" ? mirrored(tap.positions, size, !corners)
                                                   : clip(tap.positions, 0.0, builder.size(size - 1));
      if (padding == "zeros") tap.weights = where(equal(inside, tap.positions), tap.weights, 0.0);
      tap.positions = inside;
    }
  }
  return {
      cast(channels_first(sample(cast(x, dtype), along_axis(builder.iota(x.dim(0)), 0, axes + 1), taps)), x.dtype())};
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
  const Dim most = ratio > 0 ? ratio : max(node.dim(cast(reduce(ReduceOp::Max, counts, {0}), DType::I64)), 1);
  const Value sample = cast(builder.iota(most), bin.dtype());
  const Value at = edge(coordinate) + along_axis(cast(builder.iota(bins), bin.dtype()), 1, 3) * bin +
                   (sample + 0.5) * bin / maximum(counts, 1.0);
  const Value is_used = less(sample, counts);
  const Value is_read = binary(MapOp::And, is_used,
                               binary(MapOp::And, at_most(-1.0, at), at_most(at, size_as(builder, size, bin.dtype()))));
  std::vector<Tap> taps = taps_around(clip(at, 0.0, size_as(builder, size - 1, bin.dtype())), std::nullopt);
  for (Tap& tap : taps) tap = {minimum(tap.positions, builder.size(size - 1)), where(is_read, tap.weights, 0.0)};
  return {taps, counts};
}

Values roi_align(NodeContext& node) {
  if (node.choice("mode", {"avg", "max"}) == "max") fail(ErrorCode::Unsupported, "the mode \"max\" is not supported");
  const Value x = cast(node.input(0, 4), register_type(node.input(0).dtype()));
  const Dim count = node.input(1, 2).dim(0);
  const Value boxes = cast(expect_shape(node.input(1), {count, 4}, "the boxes have shape {}, not {}"), x.dtype());
  const Integers bins{node.integer("output_height", 1), node.integer("output_width", 1)};
  if (x.rank() != 4 || bins[0] < 1 || bins[1] < 1)
    fail(ErrorCode::InvalidModel, "it needs an input with 4 axes and a positive output size");
  // Everything is laid out as [box, bin y, sample y, bin x, sample x].
  std::vector<std::vector<Tap>> taps;
  Value samples = scalar_like(x, 1);
  for (int axis = 0; axis < 2; ++axis) {
    BoxSamples along = box_samples(node, boxes, 1 - axis, x.dim(axis + 2), bins[axis]);
    const auto placed = [&](Value v) {
      return reshape(v, spliced(v.shape(), axis == 0 ? 3 : 1, axis == 0 ? 3 : 1, {1, 1}));
    };
    for (Tap& tap : along.taps) tap = {placed(tap.positions), placed(tap.weights)};
    taps.push_back(along.taps);
    samples = samples * along_axis(maximum(along.counts, 1.0), 0, 4);
  }
  const Value images =
      checked_positions(expect_shape(node.input(2), {count}, "the batch indices have shape {}, not {}"), x.dim(0));
  const Value sums = reshape(reduce(ReduceOp::Sum, sample(x, along_axis(images, 0, 5), taps), {2, 4}),
                             {count, bins[0], bins[1], x.dim(1)});
  return {cast(channels_first(sums / samples), node.input(0).dtype())};
}

}  // namespace

Operators sampling_operators() {
  static constexpr auto kRows = std::to_array<Operator>({
      {"GridSample", grid_sample},
      {"com.microsoft.GridSample", grid_sample},
      {"AffineGrid", affine_grid},
      {"RoiAlign", roi_align},
  });
  return kRows;
}

}  // namespace keel::onnx
