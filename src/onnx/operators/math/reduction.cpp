// Reductions and running sums.
#include <algorithm>
#include <array>
#include <limits>

#include "onnx/import/registry.h"
#include "onnx/operators/control/nested.h"

namespace keel::onnx {
namespace {

using Axes = std::vector<int>;

Value without_kept_axes(NodeContext& node, Value reduced, const Axes& axes) {
  if (node.flag("keepdims", true)) return reduced;
  Axes rest = axis_range(0, reduced.rank());
  std::erase_if(rest, [&](int axis) { return std::ranges::find(axes, axis) != axes.end(); });
  return reshape(reduced, permuted(reduced.shape(), rest));
}

template <Value (*kReduce)(Value, const Axes&)>
Values reduction(NodeContext& node) {
  const Value x = node.input(0);
  Axes axes = to_axis_set(node.integers("axes", 1).value_or(Integers()), x.rank());
  if (!node.flag("noop_with_empty_axes") && axes.empty()) axes = axis_range(0, x.rank());
  const Value wide = is_half(x.dtype()) ? cast(x, DType::F32) : x;
  return {without_kept_axes(node, cast(kReduce(wide, axes), x.dtype()), axes)};
}

Value as_real(Value x) { return is_float(x.dtype()) ? x : cast(x, DType::F64); }

template <ReduceOp kOp>
Value plain(Value x, const Axes& axes) {
  return reduce(kOp, x, axes);
}

Value absolute_sum(Value x, const Axes& axes) { return reduce(ReduceOp::Sum, abs(x), axes); }
Value sum_of_squares(Value x, const Axes& axes) { return reduce(ReduceOp::Sum, x * x, axes); }
Value length(Value x, const Axes& axes) { return sqrt(sum_of_squares(as_real(x), axes)); }
Value log_sum(Value x, const Axes& axes) { return log(reduce(ReduceOp::Sum, as_real(x), axes)); }

Value log_sum_exp(Value x, const Axes& axes) {
  const Value greatest = reduce(ReduceOp::Max, as_real(x), axes);
  const Value shift = where(less(abs(greatest), std::numeric_limits<double>::infinity()), greatest, 0.0);
  return log_sum(exp(as_real(x) - shift), axes) + shift;
}

template <ReduceOp kOp>
Values position_of(NodeContext& node) {
  const Value x = node.input(0);
  const int axis = to_axis(node.integer("axis", 0), x.rank());
  const Value best = position_of_extreme(kOp, x, axis, node.flag("select_last_index"));
  return {without_kept_axes(node, best, {axis})};
}

template <ReduceOp kOp>
Values cumulative(NodeContext& node) {
  const Value x = node.input(0);
  const int axis = to_axis(node.constant_integer(1), x.rank());
  const auto in_order = [reverse = node.flag("reverse")](Value v) { return reverse ? reversed(v, 1) : v; };
  const Shape around{product(subshape(x.shape(), 0, axis)), x.dim(axis),
                     product(subshape(x.shape(), axis + 1, x.rank()))};
  Value terms = in_order(reshape(cast(x, kernel_type(x.dtype())), around));
  const Value identity = scalar_like(terms, kOp == ReduceOp::Sum ? 0 : 1);
  if (node.flag("exclusive")) terms = pad(terms, 1, 1, around[1], identity);
  const auto multiply = [&](Scope& scope, Value iteration, const Values& so_far) {
    return Values(2, so_far[0] * take(scope.capture(terms), 1, iteration));
  };
  const Value totals =
      kOp == ReduceOp::Sum
          ? node.builder().add(op::CumSum{}, {terms}, terms.type())
          : move_axis(repeat(node, around[1], {broadcast(identity, {around[0], around[2]})}, multiply)[1], 0, 1);
  return {cast(reshape(in_order(totals), x.shape()), x.dtype())};
}

// log(e^a + e^b), also where both are the same infinity.
Value log_add_exp(Value a, Value b) {
  return maximum(a, b) + map(MapOp::Log1p, {exp(where(equal(a, b), 0.0, -abs(a - b)))});
}

// A Hillis-Steele scan: each round doubles the number of terms that every element has summed.
Values cumulative_log_sum_exp(NodeContext& node) {
  const Value x = node.input(0, 1);
  const int axis = to_axis(node.integer("axis", 0), x.rank());
  const Value reaches = binary(MapOp::ShiftLeft, 1.0, node.builder().iota(62));
  const Value rounds = reduce(ReduceOp::Sum, cast(less(reaches, node.builder().size(x.dim(axis))), DType::I64), {0});
  const auto doubled = [&](Scope& scope, Value round, const Values& sums) {
    const Value earlier = scope.builder().iota(x.dim(axis)) - binary(MapOp::ShiftLeft, 1.0, round);
    return Values{where(along_axis(less(earlier, 0.0), axis, x.rank()), sums[0],
                        log_add_exp(sums[0], gather(sums[0], axis, earlier)))};
  };
  return {cast(repeat(node, node.dim(rounds), {widened(x)}, doubled)[0], x.dtype())};
}

}  // namespace

Operators reduction_operators() {
  static constexpr auto kRows = std::to_array<Operator>({
      {"ReduceSum", reduction<plain<ReduceOp::Sum>>},
      {"ReduceProd", reduction<plain<ReduceOp::Product>>},
      {"ReduceMin", reduction<plain<ReduceOp::Min>>},
      {"ReduceMax", reduction<plain<ReduceOp::Max>>},
      {"ReduceMean", reduction<mean>},
      {"ReduceL1", reduction<absolute_sum>},
      {"ReduceL2", reduction<length>},
      {"ReduceSumSquare", reduction<sum_of_squares>},
      {"ReduceLogSum", reduction<log_sum>},
      {"ReduceLogSumExp", reduction<log_sum_exp>},
      {"ArgMin", position_of<ReduceOp::Min>},
      {"ArgMax", position_of<ReduceOp::Max>},
      {"CumSum", cumulative<ReduceOp::Sum>},
      {"CumProd", cumulative<ReduceOp::Product>},
      {"LogCumSumExp", cumulative_log_sum_exp},
  });
  return kRows;
}

}  // namespace keel::onnx
