// If, Loop and Scan. A size that differs between branches or iterations becomes a symbol of its own.
#include <algorithm>
#include <array>

#include "onnx/import/rank_guesser.h"
#include "onnx/import/registry.h"
#include "onnx/operators/control/item_loop.h"

namespace keel::onnx {
namespace {

Dim truth(Scope& scope, Value condition) {
  condition.builder().require(is_equal(condition.size(), 1), "the condition must hold one element, but has shape {}",
                              {condition.shape()});
  return read_dims(scope, cast(reshape(condition, {}), DType::Bool))[0];
}

// A branch that the sizes do not fit is only wrong if it is taken, and not even then if a guess may be at fault.
std::optional<Items> lower_branch(NodeContext& node, Nested& nested, const GraphProto& graph, const Dim& is_taken) {
  const RankGuesser* guesser = node.scope().state().guesser;
  const int64_t guesses = guesser != nullptr ? guesser->uses() : 0;
  try {
    return nested.scope.lower(graph, {});
  } catch (const Error& error) {
    if (error.code() != ErrorCode::InvalidModel) throw;
    if (guesser != nullptr && guesser->uses() > guesses) {
      assume_of_run(node.builder(), 1 - is_taken);
    } else {
      node.builder().require(1 - is_taken, error.what());
    }
    return std::nullopt;
  }
}

Items branch(NodeContext& node) {
  const auto then_graph = node.required<GraphAttribute>("then_branch");
  const auto else_graph = node.required<GraphAttribute>("else_branch");
  op::If op{truth(node.scope(), node.input(0))};
  const auto inlined = [&](bool taken) {
    return Scope(node.scope().state(), node.builder(), &node.scope()).lower(taken ? *then_graph : *else_graph, {});
  };
  if (op.condition.is_constant()) return inlined(op.condition != 0);
  // Both branches take all the values that either uses.
  Nested first(node);
  const std::optional<Items> then_items = lower_branch(node, first, *then_graph, op.condition);
  if (!then_items) return inlined(false);
  Nested second(node);
  for (const Value& outer : first.scope.captured()) second.scope.capture(outer);
  const std::optional<Items> else_items = lower_branch(node, second, *else_graph, 1 - op.condition);
  if (!else_items) return inlined(true);
  for (const Value& outer : second.scope.captured()) first.scope.capture(outer);
  if (then_items->size() != else_items->size())
    fail(ErrorCode::InvalidModel, "its branches have different numbers of outputs");
  std::vector<MergedForm> merged_forms(then_items->begin(), then_items->end());
  Values then_outputs;
  Values else_outputs;
  for (size_t i = 0; i < merged_forms.size(); ++i) {
    merged_forms[i].widen((*else_items)[i]);
    merged_forms[i].append_parts(first.builder, (*then_items)[i], then_outputs);
    merged_forms[i].append_parts(second.builder, (*else_items)[i], else_outputs);
  }
  // PyTorch writes squeeze() as an If on a size, whose branches differ in rank. The plan is then for ordinary sizes.
  if (!std::ranges::equal(then_outputs, else_outputs, {}, &Value::rank, &Value::rank)) {
    constexpr int64_t kOrdinarySize = 7;
    const bool usually = op.condition.evaluate(Integers(node.scope().state().symbol_count, kOrdinarySize)) != 0;
    return inlined(node.scope().guess(op.condition, usually));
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
  const Values results = node.builder().append(std::move(op), second.scope.captured(), std::move(types));
  std::span<const Value> rest = results;
  Items outputs;
  for (const MergedForm& merged_form : merged_forms) outputs.push_back(merged_form.take(rest));
  return outputs;
}

Items loop(NodeContext& node) {
  const auto graph = node.required<GraphAttribute>("body");
  if (graph->outputs.empty()) fail(ErrorCode::InvalidModel, "its body has no outputs");
  LoopControl control{.most_trips = node.has_input(0) ? node.dim(node.input(0)) : kDimLimit,
                      .enters = node.has_input(1) ? truth(node.scope(), node.input(1)) : 1};
  Items initial(node.items().begin() + std::min<int64_t>(std::ssize(node.items()), 2), node.items().end());
  const bool never_runs = control.enters == 0 || provably_at_most(control.most_trips, 0);
  if (never_runs && graph->outputs.size() == initial.size() + 1) return initial;
  const auto body = [&](Scope& scope, Value iteration, const Items& carried) {
    const Value going = scope.builder().scalar(DType::Bool, 1);
    const auto [counter_rank, condition_rank] = control_ranks(*graph, node.has_input(1) ? node.input(1).rank() : 0);
    Items inputs{reshape(iteration, Shape(counter_rank, 1)), reshape(going, Shape(condition_rank, 1))};
    inputs.insert(inputs.end(), carried.begin(), carried.end());
    const Items outputs = scope.lower(*graph, inputs);
    // A loop that has a trip count and no condition is a plain for loop.
    control.continues = node.has_input(0) && !node.has_input(1) ? 1 : truth(scope, outputs[0].tensor());
    return Items(outputs.begin() + 1, outputs.end());
  };
  Items results;
  try {
    results = lower_item_loop(node, control, initial, growth_in(*graph, initial.size()), body);
  } catch (const Error& error) {
    // A loop around this one is first lowered for its initial values, which this body may never meet.
    const bool always_runs = control.enters == 1 && provably_at_most(1, control.most_trips);
    if (error.code() != ErrorCode::InvalidModel || always_runs || !node.scope().is_in_loop()) throw;
    throw DecidedByData(error.what());
  }
  // This check must follow the lowering: a condition on a carried value's shape looks constant until that shape has
  // settled.
  if (!node.has_input(0) && control.continues == 1 && control.enters != 0)
    fail(ErrorCode::InvalidModel, "the loop never ends");
  return results;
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

// Scan's body, on tensors alone. It keeps note of which of them hold strings.
class ScanBody {
 public:
  ScanBody(NodeContext& node, size_t first_input) : graph_(node.required<GraphAttribute>("body")) {
    const auto count = node.required<int64_t>("num_scan_inputs");
    const Values inputs = node.inputs(first_input);
    if (count < 1 || count > std::ssize(inputs)) fail(ErrorCode::InvalidModel, "num_scan_inputs is {}", count);
    states.assign(inputs.begin(), inputs.end() - count);
    scanned.assign(inputs.end() - count, inputs.end());
    for (size_t i = 0; i < inputs.size(); ++i) takes_text_.push_back(node.item(first_input + i).form.is_text);
  }

  Values lower(Scope& scope, const Values& inputs) {
    Values outputs;
    gives_text_.clear();
    for (const Item& output : scope.lower(*graph_, marked(inputs, takes_text_))) {
      const size_t index = outputs.size();
      if (index < states.size() && output.form.is_text != takes_text_[index])
        fail(ErrorCode::InvalidModel, "its state {} holds both strings and numbers", index);
      outputs.push_back(output.tensor());
      gives_text_.push_back(output.form.is_text);
    }
    return outputs;
  }

  [[nodiscard]] Items results(const Values& outputs) const { return marked(outputs, gives_text_); }

  Values states;
  Values scanned;

 private:
  static Items marked(const Values& tensors, const std::vector<bool>& is_text) {
    Items items;
    for (const Value& tensor : tensors) items.emplace_back(tensor, is_text[items.size()]);
    return items;
  }

  GraphAttribute graph_;
  std::vector<bool> takes_text_, gives_text_;
};

Value with_leading_sizes(Value x, const Shape& sizes) {
  const int count = static_cast<int>(sizes.size());
  return expect_shape(x, spliced(x.shape(), 0, std::min(count, x.rank()), sizes),
                      "an input has shape {}, but the first scanned one needs {}");
}

// The form of opset 8 scans each sample of a batch on its own, and may be given their lengths.
Items scan_batch(NodeContext& node) {
  ScanBody body(node, 1);
  const Integers directions = node.find<Integers>("directions").value_or(Integers());
  const Dim batch = body.scanned[0].dim(0);
  const Dim longest = body.scanned[0].dim(1);
  for (Value& x : body.scanned) x = with_leading_sizes(x, {batch, longest});
  for (Value& x : body.states) x = with_leading_sizes(x, {batch});
  const Value lengths = node.has_input(0) ? with_leading_sizes(flat(node.input(0)), {batch}) : Value();
  return body.results(repeat(node, batch, {}, [&](Scope& outer, Value sample, const Values& /*carried*/) {
    const auto own = [&](Value x) { return take(outer.capture(x), 0, sample); };
    const Dim length = lengths ? read_dims(outer, own(lengths))[0] : longest;
    outer.builder().require(min(is_at_most(0, length), is_at_most(length, longest)), "the length {} does not fit {}",
                            {{length}, {longest}});
    Values states;
    std::ranges::transform(body.states, std::back_inserter(states), own);
    const NodeProto nothing;
    NodeContext inner(nothing, outer, {});
    Values outputs = repeat(inner, length, states, [&](Scope& scope, Value iteration, Values inputs) {
      for (size_t i = 0; i < body.scanned.size(); ++i) {
        const bool is_reversed = i < directions.size() && directions[i] != 0;
        const Value time = is_reversed ? scope.builder().size(length - 1) - iteration : iteration;
        inputs.push_back(take(scope.capture(own(body.scanned[i])), 0, time));
      }
      return body.lower(scope, inputs);
    });
    for (size_t i = states.size(); i < outputs.size(); ++i) outputs[i] = pad_zeros(outputs[i], 0, 0, longest);
    return outputs;
  }));
}

Items scan(NodeContext& node) {
  if (node.opset() < 9) return scan_batch(node);
  ScanBody body(node, 0);
  Values& scanned = body.scanned;
  const ScanOrder in(node, "input");
  for (size_t i = 0; i < scanned.size(); ++i) {
    scanned[i] = in.directed(i, move_axis(scanned[i], in.axis(i, scanned[i]), 0));
    scanned[i] = with_leading_sizes(scanned[i], {scanned[0].dim(0)});
  }
  Values outputs = repeat(node, scanned[0].dim(0), body.states, [&](Scope& scope, Value iteration, Values inputs) {
    for (const Value& x : scanned) inputs.push_back(take(scope.capture(x), 0, iteration));
    return body.lower(scope, inputs);
  });
  const ScanOrder out(node, "output");
  for (size_t i = 0; body.states.size() + i < outputs.size(); ++i) {
    Value& y = outputs[body.states.size() + i];
    y = move_axis(out.directed(i, y), 0, out.axis(i, y));
  }
  return body.results(outputs);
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
