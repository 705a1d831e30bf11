// Resizing, as weighted sums of gathers. The positions and weights are small vectors, and the gathers fuse into one
// pass.
#include <algorithm>
#include <array>
#include <cmath>

#include "onnx/registry.h"

namespace keel::onnx {
namespace {

struct ResizedAxis {
  int axis = 0;
  Dim size;
  Value scale;  // a float32 scalar
};

struct Method {
  std::string_view mode;
  std::string_view coordinates = "asymmetric";
  std::string_view rounding = "floor";
  float cubic_coefficient = 0;
  bool excludes_outside = false;
};

struct Tap {
  Value positions;
  Value weights;  // absent for nearest
};

Value real(Builder& builder, const Dim& size) { return cast(builder.size(size), DType::F32); }

// Where each element of the result lies on the input's axis.
Value source_coordinates(const Method& method, const ResizedAxis& resized, const Dim& input_size) {
  Builder& builder = resized.scale.builder();
  const Value i = cast(builder.iota(resized.size), DType::F32);
  const Value from = real(builder, input_size);
  const Value to = real(builder, resized.size);
  if (method.coordinates == "asymmetric") return i / resized.scale;
  if (method.coordinates == "tf_half_pixel_for_nn") return (i + 0.5) / resized.scale;
  if (method.coordinates == "align_corners") return i * (from - 1.0) / maximum(to - 1.0, 1.0);
  const Value centre = (i + 0.5) / resized.scale - 0.5;
  if (method.coordinates == "pytorch_half_pixel") return where(less(1.0, to), centre, 0.0);
  if (method.coordinates == "half_pixel_symmetric") return centre + from / 2.0 * (1.0 - to / (resized.scale * from));
  return centre;
}

Value nearest(std::string_view rounding, Value coordinate) {
  if (rounding == "floor") return floor(coordinate);
  if (rounding == "round_prefer_ceil") return floor(coordinate + 0.5);
  return map(MapOp::Ceil, {rounding == "ceil" ? coordinate : coordinate - 0.5});
}

// Keys' kernel at a distance of at most 2.
Value cubic_weight(Value distance, double a, bool is_near) {
  if (is_near) return (distance * (a + 2) - (a + 3)) * distance * distance + 1.0;
  return ((distance * a - 5 * a) * distance + 8 * a) * distance - 4 * a;
}

std::vector<Tap> taps_along(const Method& method, const ResizedAxis& resized, const Dim& input_size) {
  const Value last = resized.scale.builder().size(input_size - 1);
  const Value coordinate = source_coordinates(method, resized, input_size);
  if (method.mode == "nearest") return {{clip(cast(nearest(method.rounding, coordinate), DType::I64), 0.0, last), {}}};
  const bool cubic = method.mode == "cubic";
  std::vector<Tap> taps;
  Value total;
  for (int offset = cubic ? -1 : 0; offset <= (cubic ? 2 : 1); ++offset) {
    const Value point = floor(coordinate) + offset;
    const Value distance = abs(coordinate - point);
    const Value unclipped = cast(point, DType::I64);
    Tap tap{clip(unclipped, 0.0, last),
            cubic ? cubic_weight(distance, method.cubic_coefficient, offset == 0 || offset == 1) : 1.0 - distance};
    if (method.excludes_outside) tap.weights = where(equal(unclipped, tap.positions), tap.weights, 0.0);
    total = total ? total + tap.weights : tap.weights;
    taps.push_back(tap);
  }
  for (Tap& tap : taps) {
    if (method.excludes_outside) tap.weights = tap.weights / total;
  }
  return taps;
}

// Later axes gather from x itself, not from a partly resized copy, so nothing between is stored.
Value interpolate(Value x, std::span<const ResizedAxis> axes, std::span<const std::vector<Tap>> taps) {
  if (axes.empty()) return x;
  Value sum;
  for (const Tap& tap : taps[0]) {
    Value term = interpolate(take(x, axes[0].axis, tap.positions), axes.subspan(1), taps.subspan(1));
    if (tap.weights) term = term * along_axis(cast(tap.weights, register_type(x.dtype())), axes[0].axis, x.rank());
    sum = sum ? sum + term : term;
  }
  return sum;
}

Values resample(Value x, const Method& method, std::vector<ResizedAxis> axes) {
  std::erase_if(axes, [&](const ResizedAxis& resized) {
    return resized.size == x.dim(resized.axis) && resized.scale.scalar() == 1.0;
  });
  std::vector<std::vector<Tap>> taps;
  for (const ResizedAxis& resized : axes) {
    x.builder().require(max(is_less(0, x.dim(resized.axis)), is_equal(resized.size, 0)),
                        "an empty axis cannot be resized");
    taps.push_back(taps_along(method, resized, x.dim(resized.axis)));
  }
  Value y = method.mode == "nearest" || is_float(x.dtype()) ? x : cast(x, DType::F32);
  // Two axes at a time bounds the number of gathers.
  for (size_t first = 0; first < axes.size(); first += 2) {
    y = interpolate(y, std::span(axes).subspan(first, std::min<size_t>(2, axes.size() - first)),
                    std::span(taps).subspan(first));
  }
  return {cast(y, x.dtype())};
}

void expect_one_each(size_t given, const std::vector<int>& axes) {
  if (given != axes.size()) fail(ErrorCode::InvalidModel, "it has {} scales or sizes for {} axes", given, axes.size());
}

std::vector<ResizedAxis> by_scales(NodeContext& node, const std::vector<int>& axes, const std::vector<double>& scales) {
  expect_one_each(scales.size(), axes);
  constexpr double kExactDenominator = 1024;
  std::vector<ResizedAxis> resized;
  for (size_t i = 0; i < axes.size(); ++i) {
    if (!(scales[i] > 0 && scales[i] < 1e9)) fail(ErrorCode::InvalidModel, "the scale {} is out of range", scales[i]);
    const Dim& size = node.input(0).dim(axes[i]);
    const Value scale = node.builder().scalar(DType::F32, scales[i]);
    const double numerator = scales[i] * kExactDenominator;
    // Any other scale is multiplied in float32, as other runtimes do, and the rounding of that product matters.
    resized.push_back({axes[i],
                       numerator == std::floor(numerator)
                           ? floor_div(size * static_cast<int64_t>(numerator), static_cast<int64_t>(kExactDenominator))
                           : max(node.dim(cast(real(node.builder(), size) * scale, DType::I64)), 0),
                       scale});
  }
  return resized;
}

std::vector<ResizedAxis> by_sizes(NodeContext& node, const std::vector<int>& axes, const Dims& sizes,
                                  std::string_view policy) {
  expect_one_each(sizes.size(), axes);
  Builder& builder = node.builder();
  std::vector<ResizedAxis> resized;
  Value common;
  for (size_t i = 0; i < axes.size(); ++i) {
    const Dim& size = node.input(0).dim(axes[i]);
    const Value scale =
        size == sizes[i] ? builder.scalar(DType::F32, 1) : real(builder, sizes[i]) / real(builder, size);
    resized.push_back({axes[i], node.as_size(sizes[i]), scale});
    common = common ? binary(policy == "not_larger" ? MapOp::Min : MapOp::Max, common, scale) : scale;
  }
  for (ResizedAxis& each : resized) {
    if (policy == "stretch") break;
    each.scale = common;
    each.size = max(node.dim(cast(real(builder, node.input(0).dim(each.axis)) * common + 0.5, DType::I64)), 0);
  }
  return resized;
}

// Also Resize in opset 10.
Values upsample(NodeContext& node) {
  const Value x = node.input(0);
  const std::vector<float> listed = node.find<std::vector<float>>("scales").value_or(std::vector<float>());
  const std::vector<double> scales =
      node.has_input(1) ? node.constant_input(1).reals() : std::vector<double>(listed.begin(), listed.end());
  Method method{node.choice("mode", {"nearest", "linear", "bilinear"})};
  if (std::ranges::any_of(scales, [](double scale) { return scale < 1; })) method.rounding = "ceil";
  return resample(x, method, by_scales(node, axis_range(0, x.rank()), scales));
}

Values resize(NodeContext& node) {
  if (node.opset() < 11) return upsample(node);
  const Value x = node.input(0);
  node.ignore("extrapolation_value");  // concerns tf_crop_and_resize, which is not supported
  const Method method{
      node.choice("mode", {"nearest", "linear", "cubic"}),
      node.choice("coordinate_transformation_mode", {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel",
                                                     "align_corners", "asymmetric", "tf_half_pixel_for_nn"}),
      node.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"}),
      node.real("cubic_coeff_a", -0.75F), node.flag("exclude_outside")};
  if (node.flag("antialias") && method.mode != "nearest") fail(ErrorCode::Unsupported, "antialias is not supported");
  const std::string_view policy = node.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  const std::optional<Integers> given = node.find<Integers>("axes");
  const std::vector<int> axes = given ? to_axes(*given, x.rank()) : axis_range(0, x.rank());
  const bool has_sizes = node.has_input(3) && node.input(3).size() != 0;
  return resample(x, method,
                  has_sizes ? by_sizes(node, axes, node.dims(node.input(3)), policy)
                            : by_scales(node, axes, node.constant_input(2).reals()));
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
