// If and Loop. A size that differs between branches or iterations becomes a symbol of its own.
#include <algorithm>
#include <array>

#include "onnx/registry.h"
#include "reference/fold.h"

namespace keel::onnx {
namespace {

using GraphAttribute = std::shared_ptr<const GraphProto>;

// A nested graph while it is lowered.
struct Nested {
  explicit Nested(NodeContext& node)
      : scope(node.scope().state(), builder, &node.scope()), first_symbol(node.scope().state().symbol_count) {
    builder.set_origins(node.builder().origins());
  }

  // Whether a size has a meaning outside this graph.
  [[nodiscard]] bool is_outer(const Dim& dim) const {
    std::set<SymbolId> symbols;
    dim.collect_symbols(symbols);
    return symbols.empty() || *symbols.rbegin() < first_symbol;
  }

  std::shared_ptr<const Graph> finish(const Values& outputs) {
    return std::make_shared<const Graph>(builder.finish(outputs));
  }

  Builder builder{reference::fold};
  Scope scope;
  SymbolId first_symbol;
};

Dim new_size(NodeContext& node) { return node.scope().new_symbol({0, kDimLimit}); }

Dim truth(Scope& scope, Value condition) {
  condition.builder().require(is_equal(condition.size(), 1), "the condition must hold one element, but has shape {}",
                              {condition.shape()});
  return read_dims(scope, cast(reshape(condition, {}), DType::Bool))[0];
}

void expect_alike(const Type& a, const Type& b, std::string_view where) {
  if (a.dtype != b.dtype) fail(ErrorCode::InvalidModel, "a value is {} and {} in {}", a.dtype, b.dtype, where);
  if (a.shape.size() != b.shape.size())
    fail(ErrorCode::Unsupported, "a value has different ranks in {}: {} and {}", where, a, b);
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
  const Values then_outputs = first.scope.lower(*then_graph, {});
  Nested second(node);
  for (const Value& outer : first.scope.captured()) second.scope.capture(outer);
  const Values else_outputs = second.scope.lower(*else_graph, {});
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

// Gives a symbol to each carried size that an iteration changes. Returns whether there was one.
bool loosen(NodeContext& node, std::vector<Type>& types, const Values& initial, std::span<const Value> next) {
  bool changed = false;
  for (size_t i = 0; i < types.size(); ++i) {
    expect_alike(types[i], next[i].type(), "two iterations");
    for (int axis = 0; axis < next[i].rank(); ++axis) {
      Dim& size = types[i].shape[axis];
      if (size != initial[i].dim(axis) || size == next[i].dim(axis)) continue;
      size = new_size(node);
      changed = true;
    }
  }
  return changed;
}

Values finish_loop(NodeContext& node, Nested& body, LoopControl control, std::vector<Type> types,
                   const Values& outputs) {
  Values operands = node.inputs(2);
  for (int i = 0; i < control.carried; ++i) {
    for (int axis = 0; axis < operands[i].rank(); ++axis) {
      const Dim& size = types[i].shape[axis];
      if (size != operands[i].dim(axis))
        control.sizes.push_back({size.symbol()->id, operands[i].dim(axis), outputs[i].dim(axis)});
    }
  }
  const Dim trips = new_size(node);
  control.trips = trips.symbol()->id;
  for (const Value& scanned : std::span(outputs).subspan(control.carried)) {
    if (!std::ranges::all_of(scanned.shape(), [&](const Dim& dim) { return body.is_outer(dim); })) {
      fail(ErrorCode::Unsupported, "a scan output's shape, {}, is not known to stay the same in each iteration",
           shape_text(scanned.shape()));
    }
    types.push_back({scanned.dtype(), spliced(scanned.shape(), 0, 0, {trips})});
  }
  operands.insert(operands.end(), body.scope.captured().begin(), body.scope.captured().end());
  return node.builder().append(op::Loop{std::move(control), body.finish(outputs)}, operands, std::move(types));
}

Values loop(NodeContext& node) {
  const auto graph = node.required<GraphAttribute>("body");
  const Values initial = node.inputs(2);
  if (graph->outputs.size() <= initial.size()) fail(ErrorCode::InvalidModel, "its body has too few outputs");
  LoopControl control;
  control.most_trips = node.has_input(0) ? node.dim(node.input(0)) : kDimLimit;
  control.enters = node.has_input(1) ? truth(node.scope(), node.input(1)) : 1;
  control.carried = static_cast<int>(initial.size());
  std::vector<Type> types;
  for (const Value& value : initial) types.push_back(value.type());

  const SymbolId first_symbol = node.scope().state().symbol_count;
  while (true) {
    Nested body(node);
    body.first_symbol = first_symbol;
    const Value going = body.builder.scalar(DType::Bool, 1);
    Values inputs{body.builder.input({DType::I64, {}}),
                  node.has_input(1) ? reshape(going, Shape(node.input(1).rank(), 1)) : going};
    for (const Type& type : types) inputs.push_back(body.builder.input(type));
    const Values outputs = body.scope.lower(*graph, inputs);
    if (loosen(node, types, initial, std::span(outputs).subspan(1))) continue;
    // A loop that has a trip count and no condition is a plain for loop.
    control.continues = node.has_input(0) && !node.has_input(1) ? 1 : truth(body.scope, outputs[0]);
    if (!node.has_input(0) && control.continues == 1 && control.enters != 0)
      fail(ErrorCode::InvalidModel, "the loop never ends");
    return finish_loop(node, body, std::move(control), std::move(types), Values(outputs.begin() + 1, outputs.end()));
  }
}

}  // namespace

Operators control_flow_operators() {
  static constexpr auto kRows = std::to_array<Operator>({
      {"If", branch},
      {"Loop", loop},
  });
  return kRows;
}

}  // namespace keel::onnx
