// Softmax and the norms.
#include <array>

#include "ir/composite.h"
#include "ir/log_softmax.h"
#include "onnx/import/registry.h"
#include "onnx/operators/nn/norm_statistics.h"

namespace keel::onnx {
namespace {

// x with the axes from `axis` on merged into one.
Value merged_from(Value x, int axis) {
  return reshape(x, spliced(x.shape(), axis, x.rank(), {product(subshape(x.shape(), axis, x.rank()))}));
}

// Before opset 13 the rows are all the axes from `axis` on.
Values over_rows(NodeContext& node, Value (*function)(Value)) {
  const Value x = node.input(0);
  const int axis = to_axis(node.integer("axis", node.opset() < 13 ? 1 : -1), x.rank());
  if (node.opset() < 13) return {reshape(function(merged_from(x, axis)), x.shape())};
  return {move_axis(function(move_axis(x, axis, x.rank() - 1)), x.rank() - 1, axis)};
}

Values softmax_over(NodeContext& node) { return over_rows(node, softmax); }

Values log_softmax_over(NodeContext& node) {
  return over_rows(node, [](Value x) {
    const auto body = [](const Values& given) { return Values{log_softmax(given[0])}; };
    return add_composite(std::make_shared<LogSoftmax>(), {x}, body)[0];
  });
}

Values hardmax(NodeContext& node) {
  return over_rows(node, [](Value x) {
    return cast(equal(x.builder().iota(x.dim(-1)), position_of_extreme(ReduceOp::Max, x, x.rank() - 1, false)),
                x.dtype());
  });
}

float epsilon(NodeContext& node) {
  node.ignore("stash_type");  // statistics are float32 or better in any case
  return node.real("epsilon", 1e-5F);
}

// A parameter with one element for each position along axis 1 of x.
Value per_channel(NodeContext& node, size_t index, Value x) {
  const Value parameter =
      expect_shape(node.input(index), {x.dim(1)}, "a parameter has shape {}, but the input's channels need {}");
  return along_axis(cast(parameter, register_type(x.dtype())), 1, x.rank());
}

Values batch_norm(NodeContext& node) {
  const float momentum = node.real("momentum", 0.9F);
  Value x = node.input(0).rank() == 1 ? along_axis(node.input(0), 0, 2) : node.input(0, 2);
  // Without `spatial`, which only opsets 7 and 8 have, each position is a channel of its own.
  const bool is_spatial = node.flag("spatial", true);
  if (!is_spatial) x = merged_from(x, 1);
  const auto parameter = [&](size_t index) {
    return is_spatial ? per_channel(node, index, x) : broadcast(widened(flat(node.input(index))), {1, x.dim(1)});
  };
  Values statistics{parameter(3), parameter(4)};
  Values outputs(1);
  // Before opset 14, training is asked for by naming the statistics as outputs.
  if (node.flag("training_mode", node.opset() < 14 && node.wants_output(1))) {
    std::vector<int> axes = axis_range(0, x.rank());
    axes.erase(axes.begin() + 1);
    const Value deviations = widened(x) - mean(widened(x), axes);
    statistics = {mean(widened(x), axes), mean(deviations * deviations, axes)};
    for (size_t i = 0; i < 2; ++i)
      outputs.push_back(flat(parameter(3 + i) * momentum + statistics[i] * (1 - momentum)));
    // Of the variance, ONNX Runtime saves the inverse root.
    outputs.push_back(flat(statistics[0]));
    outputs.push_back(flat(1.0 / sqrt(statistics[1] + epsilon(node))));
    for (size_t i = 1; i < outputs.size(); ++i) outputs[i] = cast(outputs[i], node.input(3).dtype());
  }
  const Value scale = parameter(1) / sqrt(statistics[1] + epsilon(node));
  outputs[0] = reshape(x * scale + (parameter(2) - statistics[0] * scale), node.input(0).shape());
  return outputs;
}

Value scaled_and_shifted(NodeContext& node, Value x) { return x * per_channel(node, 1, x) + per_channel(node, 2, x); }

Values instance_norm(NodeContext& node) {
  const Value x = node.input(0, 2);
  return {scaled_and_shifted(node, reshape(normalise(merged_from(x, 2), epsilon(node), true), x.shape()))};
}

Values group_norm(NodeContext& node) {
  const Value x = node.input(0, 2);
  const Value grouped = split_axis(x, 1, node.required<int64_t>("num_groups"), "{} channels do not make {} groups");
  const Value y = normalise(merged_from(grouped, 2), epsilon(node), true);
  // Before opset 21 the parameters are per group.
  return {node.opset() < 21 ? reshape(scaled_and_shifted(node, y), x.shape())
                            : scaled_and_shifted(node, reshape(y, x.shape()))};
}

Values trailing_norm(NodeContext& node, bool centred) {
  const Value x = node.input(0);
  const int axis = to_axis(node.integer("axis", -1), x.rank());
  const auto parameter = [&](size_t index) {
    const Value given = cast(node.input(index), register_type(x.dtype()));
    const bool same_for_all_rows = given.rank() <= x.rank() - axis;
    return merged_from(broadcast(given, subshape(x.shape(), same_for_all_rows ? axis : 0, x.rank())),
                       same_for_all_rows ? 0 : axis);
  };
  Value y = normalise(merged_from(x, axis), epsilon(node), centred) * parameter(1);
  if (centred && node.has_input(2)) y = y + parameter(2);
  const auto [average, inverse_deviation] = norm_statistics(x, axis, epsilon(node), centred);
  if (!centred) return {cast(reshape(y, x.shape()), node.input(1).dtype()), inverse_deviation};
  return {reshape(y, x.shape()), average, inverse_deviation};
}

Values layer_norm(NodeContext& node) { return trailing_norm(node, true); }

Values rms_norm(NodeContext& node) { return trailing_norm(node, false); }

Values lp_norm(NodeContext& node) {
  const Value x = cast(node.input(0), register_type(node.input(0).dtype()));
  const int axis = to_axis(node.integer("axis", -1), x.rank());
  const int64_t p = node.integer("p", 2);
  if (p != 1 && p != 2) fail(ErrorCode::InvalidModel, "p must be 1 or 2, not {}", p);
  const Value norm = p == 1 ? reduce(ReduceOp::Sum, abs(x), {axis}) : sqrt(reduce(ReduceOp::Sum, x * x, {axis}));
  return {cast(where(equal(norm, 0.0), 0.0, x / norm), node.input(0).dtype())};
}

Values mean_variance_norm(NodeContext& node) {
  const Value x = cast(node.input(0), register_type(node.input(0).dtype()));
  // The two flags belong to the experimental form, before opset 9.
  const Integers usual = node.flag("across_channels") ? Integers() : Integers{0, 2, 3};
  std::vector<int> axes = to_axis_set(node.find<Integers>("axes").value_or(usual), x.rank());
  if (axes.empty()) axes = axis_range(0, x.rank());
  const Value deviations = x - mean(x, axes);
  if (!node.flag("normalize_variance", true)) return {cast(deviations, node.input(0).dtype())};
  return {cast(deviations / (sqrt(mean(deviations * deviations, axes)) + node.real("epsilon", 1e-9F)),
               node.input(0).dtype())};
}

Values local_response_norm(NodeContext& node) {
  const Value x = widened(node.input(0, 2));
  const auto size = node.required<int64_t>("size");
  if (size < 1) fail(ErrorCode::InvalidModel, "its size is {}", size);
  const Value squares = window(pad_zeros(x * x, 1, (size - 1) / 2, x.dim(1) + (size - 1)), 1, x.dim(1), size, 1, 1);
  const Value sums = reshape(reduce(ReduceOp::Sum, squares, {2}), x.shape());
  const Value base = sums * (node.real("alpha", 1e-4F) / static_cast<double>(size)) + node.real("bias", 1);
  return {cast(x / binary(MapOp::Pow, base, node.real("beta", 0.75F)), node.input(0).dtype())};
}

}  // namespace

Operators normalisation_operators() {
  static constexpr auto kRows = std::to_array<Operator>({
      {"Softmax", softmax_over},
      {"LogSoftmax", log_softmax_over},
      {"BatchNormalization", batch_norm},
      {"InstanceNormalization", instance_norm},
      {"GroupNormalization", group_norm},
      {"LayerNormalization", layer_norm},
      {"RMSNormalization", rms_norm},
      {"LpNormalization", lp_norm},
      {"Hardmax", hardmax},
      {"MeanVarianceNormalization", mean_variance_norm},
      {"LRN", local_response_norm},
  });
  return kRows;
}

}  // namespace keel::onnx
