// If, Loop and Scan. A size that differs between branches or iterations becomes a symbol of its own.
#include <algorithm>
#include <array>

#include "onnx/operators/nested.h"
#include "onnx/registry.h"

namespace keel::onnx {
namespace {

Dim truth(Scope& scope, Value condition) {
  condition.builder().require(is_equal(condition.size(), 1), "the condition must hold one element, but has shape {}",
                              {condition.shape()});
  return read_dims(scope, cast(reshape(condition, {}), DType::Bool))[0];
}

// A branch that the sizes do not fit is only wrong if it is taken.
std::optional<Values> lower_branch(NodeContext& node, Nested& nested, const GraphProto& graph, const Dim& is_taken) {
  try {
    return nested.scope.lower(graph, {});
  } catch (const Error& error) {
    if (error.code() != ErrorCode::InvalidModel) throw;
    node.builder().require(1 - is_taken, error.what());
    return std::nullopt;
  }
}

Values branch(NodeContext& node) {
  const auto then_graph = node.required<GraphAttribute>("then_branch");
  const auto else_graph = node.required<GraphAttribute>("else_branch");
  op::If op{truth(node.scope(), node.input(0))};
  const auto inlined = [&](bool taken) {
    return Scope(node.scope().state(), node.builder(), &node.scope()).lower(taken ? *then_graph : *else_graph, {});
  };
  if (op.condition.is_constant()) return inlined(op.condition != 0);
  // Both branches take all the values that either uses.
  Nested first(node);
  const std::optional<Values> then_lowered = lower_branch(node, first, *then_graph, op.condition);
  if (!then_lowered) return inlined(false);
  const Values& then_outputs = *then_lowered;
  Nested second(node);
  for (const Value& outer : first.scope.captured()) second.scope.capture(outer);
  const std::optional<Values> else_lowered = lower_branch(node, second, *else_graph, 1 - op.condition);
  if (!else_lowered) return inlined(true);
  const Values& else_outputs = *else_lowered;
  for (const Value& outer : second.scope.captured()) first.scope.capture(outer);
  if (then_outputs.size() != else_outputs.size())
    fail(ErrorCode::InvalidModel, "its branches have different numbers of outputs");
  // PyTorch writes squeeze() as an If on a size, whose branches differ in rank. The plan is then for ordinary sizes.
  if (!std::ranges::equal(then_outputs, else_outputs, {}, &Value::rank, &Value::rank)) {
    constexpr int64_t kOrdinarySize = 7;
    const bool taken = op.condition.evaluate(Integers(node.scope().state().symbol_count, kOrdinarySize)) != 0;
    if (node.builder().assume(taken ? op.condition : 1 - op.condition)) return inlined(taken);
  }

  std::vector<Type> types;
  for (size_t i = 0; i < then_outputs.size(); ++i) {
    expect_alike(then_outputs[i].type(), else_outputs[i].type(), "the two branches");
    Type& type = types.emplace_back(then_outputs[i].type());
    for (int axis = 0; axis < then_outputs[i].rank(); ++axis) {
      if (type.shape[axis] == else_outputs[i].dim(axis)) continue;
      type.shape[axis] = new_size(node);
      op.sizes.push_back({type.shape[axis].symbol()->id, then_outputs[i].dim(axis), else_outputs[i].dim(axis)});
    }
  }
  op.then_branch = first.finish(then_outputs);
  op.else_branch = second.finish(else_outputs);
  return node.builder().append(std::move(op), second.scope.captured(), std::move(types));
}

Values loop(NodeContext& node) {
  const auto graph = node.required<GraphAttribute>("body");
  if (graph->outputs.empty()) fail(ErrorCode::InvalidModel, "its body has no outputs");
  LoopControl control{.most_trips = node.has_input(0) ? node.dim(node.input(0)) : kDimLimit,
                      .enters = node.has_input(1) ? truth(node.scope(), node.input(1)) : 1};
  return lower_loop(node, control, node.inputs(2), [&](Scope& scope, Value iteration, const Values& carried) {
    const Value going = scope.builder().scalar(DType::Bool, 1);
    Values inputs{iteration, node.has_input(1) ? reshape(going, Shape(node.input(1).rank(), 1)) : going};
    inputs.insert(inputs.end(), carried.begin(), carried.end());
    const Values outputs = scope.lower(*graph, inputs);
    // A loop that has a trip count and no condition is a plain for loop.
    control.continues = node.has_input(0) && !node.has_input(1) ? 1 : truth(scope, outputs[0]);
    if (!node.has_input(0) && control.continues == 1 && control.enters != 0)
      fail(ErrorCode::InvalidModel, "the loop never ends");
    return Values(outputs.begin() + 1, outputs.end());
  });
}

// The axis along which each of Scan's inputs or outputs runs, and whether it runs backwards.
class ScanOrder {
 public:
  ScanOrder(NodeContext& node, std::string_view role)
      : axes_(node.find<Integers>(formatted("scan_{}_axes", role)).value_or(Integers())),
        directions_(node.find<Integers>(formatted("scan_{}_directions", role)).value_or(Integers())) {}

  [[nodiscard]] int axis(size_t index, Value x) const {
    return to_axis(index < axes_.size() ? axes_[index] : 0, x.rank());
  }
  [[nodiscard]] Value directed(size_t index, Value x) const {
    return index < directions_.size() && directions_[index] != 0 ? reversed(x, 0) : x;
  }

 private:
  Integers axes_;
  Integers directions_;
};

Values scan(NodeContext& node) {
  if (node.opset() < 9) fail(ErrorCode::Unsupported, "the form of opset 8, with a batch axis, is not supported");
  const auto graph = node.required<GraphAttribute>("body");
  Values initial = node.inputs();
  const auto count = node.required<int64_t>("num_scan_inputs");
  if (count < 1 || count > std::ssize(initial)) fail(ErrorCode::InvalidModel, "num_scan_inputs is {}", count);
  Values scanned(initial.end() - count, initial.end());
  initial.resize(initial.size() - count);
  const ScanOrder in(node, "input");
  for (size_t i = 0; i < scanned.size(); ++i) {
    scanned[i] = in.directed(i, move_axis(scanned[i], in.axis(i, scanned[i]), 0));
    scanned[i] = expect_shape(scanned[i], with_dim(scanned[i].shape(), 0, scanned[0].dim(0)),
                              "a scanned input has shape {}, but the first needs {}");
  }
  Values outputs = repeat(node, scanned[0].dim(0), initial, [&](Scope& scope, Value iteration, Values inputs) {
    for (const Value& x : scanned) inputs.push_back(take(scope.capture(x), 0, iteration));
    return scope.lower(*graph, inputs);
  });
  const ScanOrder out(node, "output");
  for (size_t i = 0; initial.size() + i < outputs.size(); ++i) {
    Value& y = outputs[initial.size() + i];
    y = move_axis(out.directed(i, y), 0, out.axis(i, y));
  }
  return outputs;
}

}  // namespace

Operators control_flow_operators() {
  static constexpr auto kRows = std::to_array<Operator>({
      {"If", branch},
      {"Loop", loop},
      {"Scan", scan},
  });
  return kRows;
}

}  // namespace keel::onnx
