#include "onnx/import/scope.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "frontend/declared_parts.h"
#include "ir/copy_value.h"
#include "onnx/format/model_size.h"
#include "onnx/import/callbacks.h"
#include "onnx/import/lower_callback.h"
#include "onnx/import/old_opsets.h"
#include "onnx/import/rank_guesser.h"
#include "onnx/import/registry.h"
#include "onnx/import/text_movement.h"

namespace keel::onnx {
namespace {

// Restores a variable when it goes out of scope, since a branch that fails to lower does not end the import.
template <class T>
class Override {
 public:
  Override(T& variable, T value) : variable_(variable), saved_(std::exchange(variable, value)) {}
  ~Override() { variable_ = saved_; }
  Override(const Override&) = delete;
  Override& operator=(const Override&) = delete;

 private:
  T& variable_;
  T saved_;
};

}  // namespace

ImportState start_import(const Model& model, int64_t nodes) {
  // A loop's body is lowered again until its shapes settle, which nesting could multiply without end.
  constexpr int64_t kMostLoweringsPerNode = 64;
  constexpr int64_t kSpareLowerings = 10'000;
  return {.functions = model.functions,
          .strings = *model.strings,
          .opset = opset_in_force(model),
          .lowerings_left = kSpareLowerings + (kMostLoweringsPerNode * nodes),
          .next_seed = uint64_t{model.seed} << 32,
          .callbacks = model.callbacks.get()};
}

Origin origin_of(const NodeProto& node) {
  const bool by_output = node.name.empty() && !node.outputs.empty();
  return {.name = std::string(by_output ? node.outputs[0] : node.name),
          .op_type = std::string(node.op_type),
          .is_output_name = by_output};
}

Error undefined_name(std::string_view name) {
  return {ErrorCode::InvalidModel, formatted("no input, initializer or earlier node defines \"{}\"", name)};
}

void check_input_count(size_t declared, size_t given) {
  if (given != declared)
    fail(ErrorCode::InvalidModel, "the nested graph has {} inputs, but is given {}", declared, given);
}

std::vector<Attribute> arguments_of(const NodeProto& call, const FunctionProto& function) {
  std::vector<Attribute> arguments = call.attributes;
  arguments.insert(arguments.end(), function.defaults.begin(), function.defaults.end());
  return arguments;
}

NodeProto with_arguments(NodeProto node, const std::vector<Attribute>& arguments) {
  for (Attribute& attribute : node.attributes) {
    const auto argument = std::ranges::find(arguments, attribute.reference, &Attribute::name);
    if (argument != arguments.end()) attribute = {attribute.name, argument->value, {}};
  }
  std::erase_if(node.attributes, [](const Attribute& attribute) { return !attribute.reference.empty(); });
  return node;
}

Items Scope::lower(const GraphProto& graph, const Items& inputs) {
  const std::vector<Whole> declared = wholes_of(graph.inputs);
  check_input_count(declared.size(), inputs.size());
  const Override depth(state_.depth, state_.depth + 1);
  check_depth(state_.depth);
  const Origins outer_origins = builder_.origins();
  builder_.set_origins({});
  for (const NamedTensor& initializer : graph.initializers)
    values_[initializer.name] = {builder_.constant(initializer.tensor), initializer.is_text};
  for (size_t i = 0; i < inputs.size(); ++i) values_[declared[i].declared->name] = inputs[i];
  for (const NodeProto& node : graph.nodes) lower_node(node);
  builder_.set_origins(outer_origins);
  return outputs_of(graph);
}

Items Scope::outputs_of(const GraphProto& graph) {
  Items outputs;
  for (const Whole& output : wholes_of(graph.outputs)) outputs.push_back(find(output.declared->name));
  return outputs;
}

void Scope::lower_node(const NodeProto& written) {
  if (--state_.lowerings_left < 0)
    fail(ErrorCode::Unsupported, "loops are nested so deeply that the shapes of their values do not settle");
  const auto is_reference = [](const Attribute& attribute) { return !attribute.reference.empty(); };
  const bool has_references = std::ranges::any_of(written.attributes, is_reference);
  const bool is_callback = calls_back(state_.callbacks, written);
  const bool is_old = state_.opset < kFirstModernOpset && written.domain.empty() && !is_callback;
  NodeProto rewritten = has_references || is_old ? with_references_resolved(written) : NodeProto();
  const NodeProto& node = has_references || is_old ? rewritten : written;
  const auto index = static_cast<int>(state_.origins.size());
  state_.origins.emplace_back(origin_of(node)).enclosing = state_.current_origin;
  const Override current(state_.current_origin, index);
  builder_.set_origins({index});
  const std::string description = to_string(state_.origins.back());
  try {
    Items inputs;
    for (const std::string_view name : node.inputs) inputs.push_back(name.empty() ? Item() : find(name));
    if (is_old) upgrade_old_node(rewritten, inputs, state_.opset, builder_);
    const FunctionProto* function = find_function(state_.functions, node);
    std::vector<std::optional<Item>> outputs;
    if (function != nullptr) {
      std::ranges::move(call(*function, node, std::move(inputs)), std::back_inserter(outputs));
    } else {
      outputs = is_callback ? lower_callback(*this, node, inputs) : lower_operator(node, std::move(inputs));
    }
    outputs.resize(node.outputs.size());
    for (size_t i = 0; i < outputs.size(); ++i) {
      const std::string_view name = node.outputs[i];
      if (name.empty()) continue;
      if (std::optional<Item>& output = outputs[i]) {
        values_[name] = std::move(*output);
      } else {
        const Error error(ErrorCode::Unsupported, formatted("its output {} (\"{}\") is not supported", i, name));
        unsupported_.emplace(name, error.at_node(description));
      }
    }
  } catch (NeedsInputValues& need) {
    static_cast<Error&>(need) = need.at_node(description);
    throw;
  } catch (const DimTooLarge& error) {
    throw SizeTooComplex(error.at_node(description));
  } catch (const Error& error) {
    throw error.at_node(description);
  }
}

std::vector<std::optional<Item>> Scope::lower_operator(const NodeProto& node, Items inputs) {
  const Operator& row = *find_operator(full_name(node));
  const bool is_text = row.lower != nullptr && gives_text(row.name, inputs);
  NodeContext context(node, *this, std::move(inputs));
  std::vector<std::optional<Item>> outputs;
  if (row.lower == nullptr) std::ranges::move(row.lower_items(context), std::back_inserter(outputs));
  for (const Value& output : row.lower != nullptr ? row.lower(context) : Values())
    outputs.push_back(output ? std::optional(Item(output, is_text)) : std::nullopt);
  context.check_all_read();
  return outputs;
}

Items Scope::call(const FunctionProto& function, const NodeProto& node, Items inputs) {
  Scope body(state_, builder_, this);
  body.arguments_ = arguments_of(node, function);
  inputs.resize(std::max(inputs.size(), function.body.inputs.size()));
  const Override opset(state_.opset, function.opset != 0 ? function.opset : state_.opset);
  return body.lower(function.body, inputs);
}

NodeProto Scope::with_references_resolved(NodeProto node) const {
  const Scope* function = this;
  while (function != nullptr && !function->arguments_) function = function->parent_;
  return function != nullptr && function->arguments_ ? with_arguments(std::move(node), *function->arguments_) : node;
}

Values Scope::counters() {
  if (parent_ == nullptr) {
    if (!state_.run_number) state_.run_number = builder_.input({DType::I64, {}});
    return {state_.run_number};
  }
  Values all = parent_->counters();
  for (Value& counter : all) counter = capture(counter);
  if (iteration_) all.push_back(iteration_);
  return all;
}

const Item& Scope::find(std::string_view name) {
  if (const auto known = values_.find(name); known != values_.end()) return known->second;
  if (const auto missing = unsupported_.find(name); missing != unsupported_.end()) throw Error(missing->second);
  if (parent_ == nullptr) throw undefined_name(name);
  return values_[name] = capture(parent_->find(name));
}

Item Scope::capture(Item outer) {
  for (Value& part : outer.parts) part = capture(part);
  outer.presence = capture(outer.presence);
  return outer;
}

Value Scope::capture(Value outer) {
  if (!outer || &outer.builder() == &builder_) return outer;
  // Constants and sizes are copied, so that the nested graph can fold and pack them.
  if (outer.is_constant() || outer.as<op::Sizes>() != nullptr) return copied_into(builder_, outer);
  // It passes through each graph between its own and this one.
  if (parent_ != nullptr) outer = parent_->capture(outer);
  if (&outer.builder() == &builder_) return outer;
  const auto known = std::ranges::find(captured_, outer);
  if (known != captured_.end()) return capturing_inputs_[known - captured_.begin()];
  captured_.push_back(outer);
  return capturing_inputs_.emplace_back(builder_.input(outer.type()));
}

std::vector<int> Scope::deciding_inputs(Value value) const {
  std::vector<ValueId> used{value.id()};
  for (const Node* node : ancestors(value)) {
    if (has_effect(node->op) || is<op::Sizes>(node->op)) return {};
    used.insert(used.end(), node->inputs.begin(), node->inputs.end());
  }
  if (parent_ != nullptr && &parent_->builder_ == &builder_) return parent_->deciding_inputs(value);
  std::vector<int> deciding;
  const std::vector<ValueId>& inputs = builder_.graph().inputs;
  for (int i = 0; i < std::ssize(inputs); ++i) {
    if (std::ranges::find(used, inputs[i]) == used.end()) continue;
    if (parent_ == nullptr) {
      if (inputs[i] == state_.run_number.id()) return {};
      deciding.push_back(i);
      continue;
    }
    const auto passed = std::ranges::find(capturing_inputs_, inputs[i], &Value::id);
    if (passed == capturing_inputs_.end()) return {};
    const std::vector<int> outer = parent_->deciding_inputs(captured_[passed - capturing_inputs_.begin()]);
    if (outer.empty()) return {};
    deciding.insert(deciding.end(), outer.begin(), outer.end());
  }
  return deciding;
}

Dim Scope::new_symbol(Range range, bool from_input_shape) {
  const SymbolId id = state_.symbol_count++;
  return Dim(Symbol{id, formatted("s{}", id), range, from_input_shape});
}

bool Scope::guess(const Dim& condition, bool usually) {
  if (condition.is_constant()) return condition != 0;
  const std::optional<bool> holds =
      state_.guesser != nullptr ? state_.guesser->holds(builder_, condition, usually) : std::nullopt;
  if (!holds) throw DecidedByData("a size decides the rank of its result");
  return *holds;
}

}  // namespace keel::onnx
