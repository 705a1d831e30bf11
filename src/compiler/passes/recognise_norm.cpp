// d / sqrt(mean(d * d) + epsilon), where d is x or x - mean(x).
#include <algorithm>

#include "compiler/passes/match.h"
#include "compiler/passes/recognition.h"
#include "ir/view.h"

namespace keel::passes {
namespace {

// A single row's statistics are scalars, under a reshape.
Ref as_statistic(Ref value) { return value && value.rank() == 0 ? value.unreshaped() : value; }

// Half values are widened for a mean, and the mean is narrowed again.
Ref uncast(Ref value) { return is_float_cast(value) ? value.input(0) : value; }
Ref unwidened(Ref value) { return is_float_cast(value) && value.dtype() == DType::F32 ? value.input(0) : value; }

bool is_square(Ref value) { return value.is_map(MapOp::Mul) && value.input(0) == value.input(1); }

bool is_sum(Ref value) { return value.as<op::Reduce>() != nullptr && value.as<op::Reduce>()->op == ReduceOp::Sum; }

bool is_sum_of_squares(Ref value) { return is_sum(value) && is_square(unwidened(value.input(0))); }

// Whether a float holds this size.
bool holds(Ref number, const Dim& size) {
  if (size.is_constant()) return number.scalar() == static_cast<double>(size.value());
  const auto* sizes = number.as<op::Cast>() != nullptr ? number.input(0).as<op::Sizes>() : nullptr;
  return sizes != nullptr && sizes->elements == std::vector{size};
}

// The sum, if `value` is it divided by the number of its terms, and has its shape.
Ref sum_in_mean(Ref value) {
  const Ref quotient = uncast(value.unreshaped()).unreshaped();
  const Ref sum = quotient.is_map(MapOp::Div) ? quotient.input(0).unreshaped() : Ref();
  if (!is_sum(sum) || (value.rank() != 0 && value.shape() != sum.shape())) return {};
  const Dim count = product(permuted(sum.input(0).shape(), sum.as<op::Reduce>()->axes));
  return holds(quotient.input(1).unreshaped(), count) ? sum : Ref();
}

// Whether neighbours in memory are summed together, once the layout stage has cancelled what transposes it can.
bool sums_neighbours(Ref x, const std::vector<int>& axes) {
  constexpr int kDeepest = 8;
  for (int depth = 0; depth < kDeepest && x.as<op::Map>() != nullptr; ++depth) {
    const std::vector<ValueId>& inputs = x.node()->inputs;
    const auto whole = std::ranges::find(inputs, x.shape(), [&](ValueId id) { return Ref(x.graph(), id).shape(); });
    if (whole == inputs.end()) break;
    x = {x.graph(), *whole};
  }
  const std::optional<View> view = view_of(x, [](ValueId) { return false; });
  return view && std::ranges::any_of(axes, [&](int axis) { return view->layout.strides[axis] == 1; });
}

Value normalised_over(Value x, const std::vector<int>& axes, float epsilon, bool centred) {
  std::vector<int> order = axis_range(0, x.rank());
  std::ranges::stable_partition(order, [&](int axis) { return !std::ranges::binary_search(axes, axis); });
  const Value moved = transpose(x, order);
  const int kept = x.rank() - static_cast<int>(axes.size());
  const Value rows = reshape(moved, spliced(moved.shape(), kept, x.rank(), {product(permuted(x.shape(), axes))}));
  return transpose(reshape(normalise(rows, epsilon, centred), moved.shape()), inverse(order));
}

// What a value is the square root of, or with `inverted` one over that.
Ref radicand(Ref value, bool inverted) {
  value = as_statistic(value);
  if (value.is_map(MapOp::Pow) && value.input(1).scalar() == (inverted ? -0.5 : 0.5)) return value.input(0);
  if (!inverted) return operand_of(MapOp::Sqrt, value);
  return value.is_map(MapOp::Div) && value.input(0).scalar() == 1.0 ? radicand(value.input(1), false) : Ref();
}

// root is deviations / spread, or with `inverted` their product.
Value norm_of(Rewriter& rewriter, Ref root, Ref deviations, Ref spread, bool inverted, Miss& miss) {
  constexpr int kDeepest = 7;
  const Ref heart = spread.size() != root.size() && deviations.shape() == root.shape()
                        ? find_behind(spread, kDeepest, is_sum_of_squares)
                        : Ref();
  if (!heart) return {};
  const auto fails = [&](Ref at, const char* reason) {
    miss = {heart, at, reason};
    return Value();
  };
  const Ref under_root = as_statistic(radicand(spread, inverted));
  if (!under_root) return fails(spread, "comes after the square root, or in its place; epsilon belongs under it");
  const auto [variance, epsilon] = with_scalar(MapOp::Add, under_root);
  if (!variance) return fails(under_root, "does not add one constant epsilon");
  if (sum_in_mean(variance) != heart)
    return fails(variance, "is not the sum divided by the number of its terms, with its axes kept");
  if (unwidened(heart.input(0)).input(0) != deviations)
    return fails(root, "divides another value than the one that is squared");

  const std::vector<int>& axes = heart.as<op::Reduce>()->axes;
  const Ref sum = deviations.is_map(MapOp::Sub) ? sum_in_mean(deviations.input(1)) : Ref();
  const bool centred = sum && sum.as<op::Reduce>()->axes == axes &&
                       (sum.input(0) == deviations.input(0) || unwidened(sum.input(0)) == deviations.input(0));
  const Ref x = centred ? deviations.input(0) : deviations;
  if (x.type() != root.type() || register_type(x.dtype()) != DType::F32)
    return fails(root, "is not computed in float32 or a half type");
  const bool is_over_features = axes == std::vector{x.rank() - 1} && x.dim(-1).is_constant();
  if (!is_over_features && !sums_neighbours(x, axes))
    return fails(heart, "sums elements that lie apart in memory, where a norm kernel would need two transposes");
  rewriter.absorb(root, {x});
  return normalised_over(rewriter(x), axes, static_cast<float>(epsilon), centred);
}

}  // namespace

Value recognise_norm(Rewriter& rewriter, Ref root, Miss& miss) {
  if (root.is_map(MapOp::Div)) return norm_of(rewriter, root, root.input(0), root.input(1), false, miss);
  for (size_t side = 0; side < 2 && root.is_map(MapOp::Mul); ++side) {
    if (const Value norm = norm_of(rewriter, root, root.input(1 - side), root.input(side), true, miss)) return norm;
  }
  return {};
}

}  // namespace keel::passes
