#include "compiler/passes/quantised_forms.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "compiler/passes/match.h"
#include "ir/build.h"
#include "ir/view.h"

namespace keel::passes {
namespace {

bool is_cast(Ref value, DType to) { return value.as<op::Cast>() != nullptr && value.dtype() == to; }

// Steps to the other operand, if `value` is `op` with a scalar. Returns that scalar.
double peel(Ref& value, MapOp op, double otherwise) {
  const auto [other, scalar] = with_scalar(op, value);
  if (!other) return otherwise;
  value = other;
  return scalar;
}

std::optional<OnGrid> checked(Ref value, DType dtype, double scale, double zero_point) {
  Grid grid{dtype, static_cast<float>(scale)};
  // Kernels multiply by the reciprocals of scales, and by the ratios of two.
  if (!value || !grid.is_quantised() || !(scale > 1e-15 && scale < 1e15) || zero_point != std::round(zero_point) ||
      zero_point < grid.least() || zero_point > grid.greatest())
    return std::nullopt;
  grid.zero_point = static_cast<int32_t>(zero_point);
  return OnGrid{value, grid};
}

// A parameter of a dequantisation, followed through the views of its result.
class Parameter {
 public:
  Parameter() = default;
  explicit Parameter(Value value) : value_(value), layout_(dense_layout(value.shape())) {}

  void follow(Ref view) {
    if (varies() && layout_) layout_ = layout_after(view.node()->op, *layout_, view.input(0).shape(), view.shape());
  }

  // Nothing if it varies along another axis.
  [[nodiscard]] std::optional<Value> along_first_axis(const Shape& shape) const {
    if (!varies()) return value_ ? reshape(value_, {}) : Value();
    const auto is_zero = [](const Dim& stride) { return stride == 0; };
    if (!layout_ || shape.empty() || layout_->strides[0] != 1 ||
        !std::ranges::all_of(layout_->strides | std::views::drop(1), is_zero))
      return std::nullopt;
    return slice(flat(value_), 0, layout_->offset, shape[0]);
  }

 private:
  [[nodiscard]] bool varies() const { return value_ && value_.size() != 1; }

  Value value_;
  std::optional<Layout> layout_;
};

}  // namespace

std::optional<OnGrid> as_quantised(Ref elements) {
  const Grid range{elements.dtype()};
  if (elements.as<op::Cast>() == nullptr || !range.is_quantised()) return std::nullopt;
  Ref x = elements.input(0);
  if (x.dtype() != DType::F32 || peel(x, MapOp::Min, -1) != range.greatest() || peel(x, MapOp::Max, 1) != range.least())
    return std::nullopt;
  const double zero_point = peel(x, MapOp::Add, 0);
  x = operand_of(MapOp::RoundEven, x);
  const double scale = peel(x, MapOp::Div, 1);
  return x && x.type() == Type{DType::F32, elements.shape()} ? checked(x, range.dtype, scale, zero_point)
                                                             : std::nullopt;
}

std::optional<OnGrid> as_dequantised(Ref reals) {
  Ref x = reals;
  const double scale = peel(x, MapOp::Mul, 1);
  if (reals.dtype() != DType::F32 || !is_cast(x, DType::F32)) return std::nullopt;
  x = x.input(0);
  const double zero_point = peel(x, MapOp::Sub, 0);
  if (!is_cast(x, DType::I32) || x.shape() != reals.shape()) return std::nullopt;
  return checked(x.input(0), x.input(0).dtype(), scale, zero_point);
}

std::optional<Affine> as_affine(Value x) {
  Values views;
  for (; x.node() != nullptr; x = x.operand(0)) {
    if (is_view(x.node()->op)) {
      views.push_back(x);
    } else if (!is_half(x.dtype()) || !is_cast(x, x.dtype()) || x.input(0).dtype() != DType::F32) {
      break;
    }
  }
  const auto take_parameter = [&](MapOp op) {
    if (!x.is_map(op) || x.input(0).shape() != x.shape()) return Parameter();
    const Parameter parameter(x.operand(1));
    x = x.operand(0);
    return parameter;
  };
  Parameter scale;
  if (x.dtype() == DType::F32) {
    scale = take_parameter(MapOp::Mul);
    if (!is_cast(x, DType::F32)) return std::nullopt;
    x = x.operand(0);
  }
  Parameter zero_point = take_parameter(MapOp::Sub);
  if (!is_cast(x, DType::I32) || !Grid{x.input(0).dtype()}.is_quantised()) return std::nullopt;
  x = x.operand(0);
  for (const Value& view : std::views::reverse(views)) {
    x = x.builder().add(view.node()->op, {x}, {x.dtype(), view.shape()});
    scale.follow(view);
    zero_point.follow(view);
  }
  const std::optional<Value> scales = scale.along_first_axis(x.shape());
  const std::optional<Value> zero_points = zero_point.along_first_axis(x.shape());
  return scales && zero_points ? std::optional(Affine{x, *zero_points, *scales}) : std::nullopt;
}

bool zero_point_fits(const Affine& x) {
  const Grid range{x.elements.dtype()};
  if (!x.zero_point) return true;
  if (const std::optional<double> known = x.zero_point.scalar())
    return *known >= range.least() && *known <= range.greatest();
  const Ref widened = x.zero_point.unreshaped();
  return widened.as<op::Cast>() != nullptr && widened.input(0).dtype() == range.dtype;
}

}  // namespace keel::passes
