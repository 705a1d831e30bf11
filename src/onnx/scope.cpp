#include "onnx/scope.h"

#include <algorithm>
#include <utility>

#include "onnx/model_size.h"
#include "onnx/registry.h"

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

std::string describe(const NodeProto& node) {
  if (!node.name.empty() || node.outputs.empty()) return formatted("node \"{}\" ({})", node.name, node.op_type);
  return formatted("node -> \"{}\" ({})", node.outputs[0], node.op_type);
}

}  // namespace

Values Scope::lower(const GraphProto& graph, const Values& inputs) {
  if (inputs.size() != graph.inputs.size()) {
    fail(ErrorCode::InvalidModel, "the nested graph has {} inputs, but is given {}", graph.inputs.size(),
         inputs.size());
  }
  const Override depth(state_.depth, state_.depth + 1);
  check_depth(state_.depth);
  const Origins outer_origins = builder_.origins();
  builder_.set_origins({});
  for (const NamedTensor& initializer : graph.initializers)
    values_[initializer.name] = builder_.constant(initializer.tensor);
  for (size_t i = 0; i < inputs.size(); ++i) values_[graph.inputs[i].name] = inputs[i];
  for (const NodeProto& node : graph.nodes) lower_node(node);
  builder_.set_origins(outer_origins);
  Values outputs;
  for (const Declaration& output : graph.outputs) {
    outputs.push_back(find(output.name));
    if (!outputs.back()) fail(ErrorCode::InvalidModel, "the output \"{}\" is an input that was left out", output.name);
  }
  return outputs;
}

void Scope::lower_node(const NodeProto& written) {
  if (--state_.lowerings_left < 0)
    fail(ErrorCode::Unsupported, "loops are nested so deeply that the shapes of their values do not settle");
  const NodeProto node = with_references_resolved(written);
  const std::string description = describe(node);
  builder_.set_origins({static_cast<int>(state_.origins.size())});
  state_.origins.push_back(description);
  try {
    Values inputs;
    for (const std::string_view name : node.inputs) inputs.push_back(name.empty() ? Value() : find(name));
    const FunctionProto* function = find_function(state_.functions, node);
    const Values outputs =
        function != nullptr ? call(*function, node, std::move(inputs)) : lower_operator(node, std::move(inputs));
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (node.outputs[i].empty()) continue;
      if (i >= outputs.size() || !outputs[i]) fail(ErrorCode::Unsupported, "its output {} is not supported", i);
      values_[node.outputs[i]] = outputs[i];
    }
  } catch (const NeedsInputValues&) {
    throw;
  } catch (const DimTooLarge& error) {
    throw NeedsInputValues({}, error.at_node(description).what());
  } catch (const Error& error) {
    throw error.at_node(description);
  }
}

Values Scope::lower_operator(const NodeProto& node, Values inputs) {
  NodeContext context(node, *this, std::move(inputs));
  Values outputs = find_operator(full_name(node))->lower(context);
  context.check_all_attributes_read();
  return outputs;
}

Values Scope::call(const FunctionProto& function, const NodeProto& node, Values inputs) {
  Scope body(state_, builder_, this);
  std::vector<Attribute>& arguments = body.arguments_.emplace(node.attributes);
  arguments.insert(arguments.end(), function.defaults.begin(), function.defaults.end());
  inputs.resize(std::max(inputs.size(), function.body.inputs.size()));
  const Override opset(state_.opset, function.opset != 0 ? function.opset : state_.opset);
  return body.lower(function.body, inputs);
}

NodeProto Scope::with_references_resolved(NodeProto node) const {
  const Scope* function = this;
  while (function != nullptr && !function->arguments_) function = function->parent_;
  if (function == nullptr || !function->arguments_) return node;
  for (Attribute& attribute : node.attributes) {
    const auto argument = std::ranges::find(*function->arguments_, attribute.reference, &Attribute::name);
    if (argument != function->arguments_->end()) attribute = {attribute.name, argument->value, {}};
  }
  std::erase_if(node.attributes, [](const Attribute& attribute) { return !attribute.reference.empty(); });
  return node;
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

Value Scope::find(std::string_view name) {
  if (const auto known = values_.find(name); known != values_.end()) return known->second;
  if (parent_ == nullptr) fail(ErrorCode::InvalidModel, "no input, initializer or earlier node defines \"{}\"", name);
  return values_[name] = capture(parent_->find(name));
}

Value Scope::capture(Value outer) {
  if (!outer || &outer.builder() == &builder_) return outer;
  // Constants and sizes are copied, so that the nested graph can fold and pack them.
  if (outer.is_constant() || outer.as<op::Sizes>() != nullptr) {
    std::unordered_map<ValueId, Value> copies;
    for (const Node* node : ancestors(outer)) {
      Values inputs;
      for (const ValueId input : node->inputs) inputs.push_back(copies.at(input));
      copies[node->outputs[0]] = builder_.add(node->op, inputs, outer.graph().values[node->outputs[0]].type);
    }
    return copies.at(outer.id());
  }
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

Dim Scope::new_symbol(Range range) {
  const SymbolId id = state_.symbol_count++;
  return Dim(Symbol{id, formatted("s{}", id), range, false});
}

}  // namespace keel::onnx
