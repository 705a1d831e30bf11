// Resizing, as weighted sums of gathers. The positions and weights are small vectors, and the gathers fuse into one
// pass.
#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "onnx/import/registry.h"
#include "onnx/operators/nn/interpolation.h"

namespace keel::onnx {
namespace {

struct ResizedAxis {
  int axis = 0;
  Dim size;
  Value scale;                     // a float32 scalar
  bool is_ratio = false;           // the scale is the ratio of the two sizes, rounded to float32
  Value region_start, region_end;  // for tf_crop_and_resize
};

struct Method {
  std::string_view mode;
  std::string_view coordinates = "asymmetric";
  std::string_view rounding = "by scale";  // before opset 11: down when enlarging, up when shrinking
  float cubic_coefficient = 0;
  bool excludes_outside = false;
  bool antialiases = false;
  float extrapolation = 0;
};

// Where each element of the result lies on the input's axis.
Value source_coordinates(const Method& method, const ResizedAxis& resized, const Dim& input_size) {
  Builder& builder = resized.scale.builder();
  const Value i = cast(builder.iota(resized.size), DType::F32);
  const Value from = size_as(builder, input_size, DType::F32);
  const Value to = size_as(builder, resized.size, DType::F32);
  const auto unscaled = [&](Value place) {
    const Value quotient = place / resized.scale;
    if (!resized.is_ratio || method.mode == "nearest") return quotient;
    // Where an element lies exactly on one of the input's, the scale's rounding must give no weight to a neighbour.
    const Value halves = place * 2.0 * from / to;
    return where(equal(halves, floor(halves)), halves * 0.5, quotient);
  };
  if (method.coordinates == "asymmetric") return unscaled(i);
  if (method.coordinates == "tf_half_pixel_for_nn") return unscaled(i + 0.5);
  if (method.coordinates == "align_corners") return i * (from - 1.0) / maximum(to - 1.0, 1.0);
  if (resized.region_start) {
    const Value along = where(less(1.0, to), i / (to - 1.0), 0.5);
    return (resized.region_start + along * (resized.region_end - resized.region_start)) * (from - 1.0);
  }
  const Value centre = unscaled(i + 0.5) - 0.5;
  if (method.coordinates == "pytorch_half_pixel") return where(less(1.0, to), centre, 0.0);
  if (method.coordinates == "half_pixel_symmetric") return centre + from / 2.0 * (1.0 - to / (resized.scale * from));
  return centre;
}

Value nearest(std::string_view rounding, Value coordinate, Value scale) {
  if (rounding == "by scale") return where(less(scale, 1.0), map(MapOp::Ceil, {coordinate}), floor(coordinate));
  if (rounding == "floor") return floor(coordinate);
  if (rounding == "round_prefer_ceil") return floor(coordinate + 0.5);
  return map(MapOp::Ceil, {rounding == "ceil" ? coordinate : coordinate - 0.5});
}

// Whether this is nearest-neighbour upsampling by a whole factor, which a convolution can apply as it reads its
// residual.
bool only_repeats(const Method& method, const ResizedAxis& resized, const Dim& input_size) {
  const double scale = resized.scale.scalar().value_or(0);
  const bool takes_own = method.coordinates == "asymmetric"
                             ? method.rounding == "floor" || method.rounding == "by scale"
                             : method.coordinates.ends_with("half_pixel") && method.rounding.starts_with("round");
  return method.mode == "nearest" && takes_own && scale >= 2 && scale <= 64 && scale == std::floor(scale) &&
         resized.size == input_size * static_cast<int64_t>(scale);
}

Value nearest_positions(const Method& method, const ResizedAxis& resized, const Dim& input_size) {
  Builder& builder = resized.scale.builder();
  if (only_repeats(method, resized, input_size)) return builder.iota(resized.size) / *resized.scale.scalar();
  const Value coordinate = source_coordinates(method, resized, input_size);
  return clip(cast(nearest(method.rounding, coordinate, resized.scale), DType::I64), 0.0, builder.size(input_size - 1));
}

// No weight is 0: a coordinate that lies on an element takes half of it twice, which costs less than a selection.
std::vector<Tap> linear_taps(Value coordinate, const Dim& input_size) {
  const Value last = coordinate.builder().size(input_size - 1);
  coordinate = clip(coordinate, 0.0, cast(last, coordinate.dtype()));
  const Value below = floor(coordinate);
  const Value share = where(equal(coordinate, below), 0.5, coordinate - below);
  // In float32, the last position of a long axis may have been rounded up.
  const auto position = [&](Value point) { return minimum(cast(point, DType::I64), last); };
  return {{position(below), 1.0 - share}, {position(map(MapOp::Ceil, {coordinate})), share}};
}

// How many taps the kernel needs on each side. Antialiasing widens it as the axis shrinks, so that every element
// counts.
Dim kernel_reach(const Method& method, const ResizedAxis& resized, const Dim& input_size) {
  constexpr double kLeastFixedScale = 0x1p-10;
  const int64_t support = method.mode == "cubic" ? 2 : 1;
  if (!method.antialiases) return support;
  if (const double scale = resized.scale.scalar().value_or(0); scale >= kLeastFixedScale)
    return static_cast<int64_t>(std::ceil(static_cast<double>(support) / std::min(scale, 1.0)));
  // The sizes bound any other scale, since rounding has added at most a half to the result's.
  const Dim halves = 2 * resized.size - (resized.is_ratio ? 0 : 1);
  return max(ceil_div(2 * support * input_size, max(halves, 1)), support);
}

// The positions and weights of a cubic or an antialiasing kernel, as [element, tap].
Tap kernel_table(const Method& method, const ResizedAxis& resized, Value coordinate, const Dim& input_size) {
  Builder& builder = coordinate.builder();
  const DType dtype = coordinate.dtype();
  const Dim reach = kernel_reach(method, resized, input_size);
  coordinate = with_unit_axis(coordinate, 1);
  const Value points = floor(coordinate) + cast(builder.iota(2 * reach) - builder.size(reach - 1), dtype);
  Value distance = abs(coordinate - points);
  if (method.antialiases) distance = distance * cast(minimum(resized.scale, 1.0), dtype);
  Value weights =
      method.mode == "cubic" ? cubic_weight(distance, method.cubic_coefficient) : maximum(1.0 - distance, 0.0);
  const auto inside = [&](Value at) { return clip(cast(at, DType::I64), 0.0, builder.size(input_size - 1)); };
  if (method.excludes_outside) weights = where(equal(inside(points), cast(points, DType::I64)), weights, 0.0);
  if (method.excludes_outside || method.antialiases) weights = weights / reduce(ReduceOp::Sum, weights, {1});
  // A tap without weight takes a share of the nearest element that is lost in rounding. So no infinity or NaN is
  // multiplied by 0, and no selection is made for each element of the result.
  const Value is_idle = equal(weights, 0.0);
  return {inside(where(is_idle, coordinate + 0.5, points)),
          where(is_idle, dtype == DType::F64 ? 0x1p-80 : 0x1p-48, weights)};
}

std::vector<Tap> columns_of(const Tap& table) {
  std::vector<Tap> taps;
  for (int64_t column = 0; column < table.positions.dim(1).value(); ++column)
    taps.push_back({flat(slice(table.positions, 1, column, 1)), flat(slice(table.weights, 1, column, 1))});
  return taps;
}

// For a kernel whose taps are too many, or not known well enough, for a gather each.
Value reduce_over_taps(Value x, int axis, const Tap& table) {
  const Value weights = reshape(table.weights, spliced(Shape(x.rank(), 1), axis, axis + 1, table.weights.shape()));
  return reshape(reduce(ReduceOp::Sum, take(x, axis, table.positions) * weights, {axis + 1}),
                 with_dim(x.shape(), axis, table.positions.dim(0)));
}

struct AxisTaps {
  int axis = 0;
  std::vector<Tap> taps;
};

// Later axes gather from x itself, not from a partly resized copy, so nothing between is stored.
Value interpolate(Value x, std::span<const AxisTaps> axes) {
  if (axes.empty()) return x;
  Value sum;
  for (const Tap& tap : axes[0].taps) {
    Value term = interpolate(take(x, axes[0].axis, tap.positions), axes.subspan(1));
    if (tap.weights) term = term * along_axis(tap.weights, axes[0].axis, x.rank());
    sum = sum ? sum + term : term;
  }
  return sum;
}

Values resample(Value x, const Method& method, std::vector<ResizedAxis> axes) {
  constexpr int64_t kMostGathers = 16;
  std::erase_if(axes, [&](const ResizedAxis& resized) {
    return resized.size == x.dim(resized.axis) && resized.scale.scalar() == 1.0 && !resized.region_start;
  });
  const DType dtype = interpolation_type(x.dtype());
  Value y = method.mode == "nearest" || is_float(x.dtype()) ? x : cast(x, dtype);
  // Two axes at a time bounds the number of gathers, as long as each has only a few.
  const size_t together = method.antialiases ? 1 : 2;
  std::vector<AxisTaps> pending;
  for (const ResizedAxis& resized : axes) {
    const Dim size = x.dim(resized.axis);
    x.builder().require(max(is_less(0, size), is_equal(resized.size, 0)), "an empty axis cannot be resized");
    const auto coordinates = [&] { return cast(source_coordinates(method, resized, size), dtype); };
    if (method.mode == "nearest") {
      pending.push_back({resized.axis, {{nearest_positions(method, resized, size), {}}}});
    } else if (method.mode != "cubic" && !method.antialiases) {
      pending.push_back({resized.axis, linear_taps(coordinates(), size)});
    } else if (const Tap table = kernel_table(method, resized, coordinates(), size);
               table.positions.dim(1).is_constant() && table.positions.dim(1).value() <= kMostGathers) {
      pending.push_back({resized.axis, columns_of(table)});
    } else {
      y = reduce_over_taps(y, resized.axis, table);
    }
    if (pending.size() == together) y = interpolate(y, std::exchange(pending, {}));
  }
  y = interpolate(y, pending);
  for (const ResizedAxis& resized : axes) {
    if (!resized.region_start) break;
    const Value at = along_axis(source_coordinates(method, resized, x.dim(resized.axis)), resized.axis, x.rank());
    y = where(equal(at, clip(at, 0.0, size_as(x.builder(), x.dim(resized.axis) - 1, DType::F32))), y,
              method.extrapolation);
  }
  return {interpolated_as(y, x.dtype())};
}

Dim scaled_size(NodeContext& node, const Dim& size, Value scale) {
  constexpr int64_t kExactDenominator = 1024;
  const std::optional<double> known = scale.scalar();
  if (known && !(*known > 0 && *known < 1e9)) fail(ErrorCode::InvalidModel, "the scale {} is out of range", *known);
  if (known && *known * kExactDenominator == std::floor(*known * kExactDenominator)) {
    return floor_div(size * static_cast<int64_t>(*known * kExactDenominator), kExactDenominator);
  }
  // Any other scale is multiplied in float32, as other runtimes do, and the rounding of that product matters.
  return node.as_size(node.dim(cast(size_as(node.builder(), size, DType::F32) * scale, DType::I64)));
}

std::vector<ResizedAxis> by_scales(NodeContext& node, const std::vector<int>& axes, Value scales) {
  scales = expect_shape(cast(scales, DType::F32), {std::ssize(axes)}, "the scales have shape {}, but the axes need {}");
  std::vector<ResizedAxis> resized;
  for (int64_t i = 0; i < std::ssize(axes); ++i) {
    const Value scale = reshape(slice(scales, 0, i, 1), {});
    resized.push_back({axes[i], scaled_size(node, node.input(0).dim(axes[i]), scale), scale});
  }
  return resized;
}

std::vector<ResizedAxis> by_sizes(NodeContext& node, const std::vector<int>& axes, const Dims& sizes,
                                  std::string_view policy) {
  if (sizes.size() != axes.size())
    fail(ErrorCode::InvalidModel, "it has {} sizes for {} axes", sizes.size(), axes.size());
  Builder& builder = node.builder();
  std::vector<ResizedAxis> resized;
  Value common;
  for (size_t i = 0; i < axes.size(); ++i) {
    const Dim& size = node.input(0).dim(axes[i]);
    const Value scale = size == sizes[i] ? builder.scalar(DType::F32, 1)
                                         : size_as(builder, sizes[i], DType::F32) / size_as(builder, size, DType::F32);
    resized.push_back({axes[i], node.as_size(sizes[i]), scale, policy == "stretch"});
    common = common ? binary(policy == "not_larger" ? MapOp::Min : MapOp::Max, common, scale) : scale;
  }
  for (ResizedAxis& each : resized) {
    if (policy == "stretch") break;
    each.scale = common;
    each.size =
        max(node.dim(cast(size_as(builder, node.input(0).dim(each.axis), DType::F32) * common + 0.5, DType::I64)), 0);
  }
  return resized;
}

// Also Resize in opset 10.
Values upsample(NodeContext& node) {
  const Value x = node.input(0);
  const std::vector<float> listed = node.find<std::vector<float>>("scales").value_or(std::vector<float>());
  const Value scales =
      node.has_input(1) ? node.input(1) : node.builder().constant(Tensor::of(DType::F32, {std::ssize(listed)}, listed));
  return resample(x, {node.choice("mode", {"nearest", "linear", "bilinear"})},
                  by_scales(node, axis_range(0, x.rank()), scales));
}

Values resize(NodeContext& node) {
  if (node.opset() < 11) return upsample(node);
  const Value x = node.input(0);
  const Method method{node.choice("mode", {"nearest", "linear", "cubic"}),
                      node.choice("coordinate_transformation_mode",
                                  {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                                   "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"}),
                      node.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"}),
                      node.real("cubic_coeff_a", -0.75F),
                      node.flag("exclude_outside"),
                      node.flag("antialias"),
                      node.real("extrapolation_value", 0)};
  const std::string_view policy = node.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  const std::optional<Integers> given = node.find<Integers>("axes");
  const std::vector<int> axes = given ? to_axes(*given, x.rank()) : axis_range(0, x.rank());
  node.ignore_input(1);  // the region matters only to tf_crop_and_resize
  node.ignore_input(2);  // exporters give empty scales beside sizes
  const bool has_sizes = node.has_input(3) && node.input(3).size() != 0;
  const Value target = node.input(has_sizes ? 3 : 2);
  std::vector<ResizedAxis> resized =
      has_sizes ? by_sizes(node, axes, node.dims(target), policy) : by_scales(node, axes, target);
  for (int64_t i = 0; i < std::ssize(axes) && method.coordinates == "tf_crop_and_resize"; ++i) {
    const Value region = expect_shape(cast(node.input(1), DType::F32), {2 * std::ssize(axes)},
                                      "the region has shape {}, but the axes need {}");
    resized[i].region_start = slice(region, 0, i, 1);
    resized[i].region_end = slice(region, 0, i + std::ssize(axes), 1);
  }
  return resample(x, method, resized);
}

}  // namespace

Operators resize_operators() {
  static constexpr auto kRows = std::to_array<Operator>({
      {"Resize", resize},
      {"Upsample", upsample},
  });
  return kRows;
}

}  // namespace keel::onnx
