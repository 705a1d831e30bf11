#include "ir/composite.h"

#include <algorithm>

#include "ir/copy_value.h"

namespace keel {
namespace {

Builder& builder_of(const Values& operands) {
  const auto present = std::ranges::find_if(operands, [](const Value& operand) { return static_cast<bool>(operand); });
  ensure(present != operands.end(), "a composite has no operand");
  return present->builder();
}

std::vector<Type> types_of(const Graph& graph, const std::vector<ValueId>& values) {
  std::vector<Type> types;
  types.reserve(values.size());
  for (const ValueId value : values) types.push_back(graph.values[value].type);
  return types;
}

Values add_nodes_of(const Graph& body, Builder& builder, const Values& operands, bool keeps_guards);

// A loop takes its constant operands into its own body, where kernels can fold and pack them.
Values add_loop(op::Loop loop, Builder& builder, const Values& operands, std::vector<Type> types) {
  Builder inner(builder.folder());
  inner.set_origins(builder.origins());
  Values seen{inner.input({DType::I64, {}})};
  Values passed;
  for (const Value& operand : operands) {
    const bool is_taken_in = std::ssize(passed) >= loop.control.carried && operand.is_constant();
    const Type& type = loop.body->values[loop.body->inputs[seen.size()]].type;
    seen.push_back(is_taken_in ? copied_into(inner, operand) : inner.input(type));
    if (!is_taken_in) passed.push_back(operand);
  }
  loop.body = std::make_shared<const Graph>(inner.finish(add_nodes_of(*loop.body, inner, seen, true)));
  return builder.append(std::move(loop), passed, std::move(types));
}

Values add_nodes_of(const Graph& body, Builder& builder, const Values& operands, bool keeps_guards) {
  Values copies(body.values.size());
  const auto copies_of = [&](const std::vector<ValueId>& values) {
    Values found;
    for (const ValueId value : values) found.push_back(value == kAbsent ? Value() : copies[value]);
    return found;
  };
  for (size_t i = 0; i < operands.size(); ++i) copies[body.inputs[i]] = operands[i];
  for (const Node& node : body.nodes) {
    if (is<op::Require>(node.op) && !keeps_guards) continue;
    const Values inputs = copies_of(node.inputs);
    std::vector<Type> types = types_of(body, node.outputs);
    Values results;
    if (const auto* loop = std::get_if<op::Loop>(&node.op)) {
      results = add_loop(*loop, builder, inputs, std::move(types));
    } else if (types.size() == 1 && !has_effect(node.op)) {
      results = {builder.add(node.op, inputs, types[0])};
    } else {
      results = builder.append(node.op, inputs, std::move(types));
    }
    for (size_t i = 0; i < results.size(); ++i) copies[node.outputs[i]] = results[i];
  }
  return copies_of(body.outputs);
}

}  // namespace

Values add_composite(std::shared_ptr<const CompositeKind> kind, const Values& operands, BodyWriter write_body,
                     const Dim& applies) {
  Builder& outer = builder_of(operands);
  Builder inner(outer.folder());
  inner.set_origins(outer.origins());
  Values stand_ins;
  for (const Value& operand : operands) {
    // An absent operand has an input too, so that the inputs are numbered as the operands are.
    const Value input = inner.input(operand ? operand.type() : Type{DType::U8, {0}});
    stand_ins.push_back(operand ? input : Value());
  }
  const auto body = std::make_shared<const Graph>(inner.finish(write_body(stand_ins)));
  // The body's conditions hold for a kernel too.
  for (const Node& node : body->nodes) {
    const auto* require = std::get_if<op::Require>(&node.op);
    ensure(!has_effect(node.op) || is<op::Require, op::Bitcast>(node.op) || (is<op::Loop>(node.op) && applies == 1),
           "a composite's body has an effect");
    if (require != nullptr) outer.add_guard(require->guard);
  }
  return add_composite({std::move(kind), body, applies}, operands);
}

Values add_composite(const op::Composite& composite, const Values& operands) {
  if (composite.applies == 0) return inline_body(composite, operands);
  return builder_of(operands).append(composite, operands, types_of(*composite.body, composite.body->outputs));
}

Values inline_body(const op::Composite& composite, const Values& operands) {
  // The graph has had the body's conditions since the composite was made.
  return add_nodes_of(*composite.body, builder_of(operands), operands, false);
}

}  // namespace keel
