#include "compiler/passes/rewrite.h"

#include <algorithm>
#include <set>

#include "reference/fold.h"

namespace keel::passes {

Graph rewrite(const Graph& graph, Rule rule) {
  return rewrite_nodes(graph, [&](Rewriter& rewriter, const Node& node) {
    const Value replacement = node.outputs.size() == 1 ? rule(rewriter, {rewriter.source(), node.outputs[0]}) : Value();
    return replacement ? Values{replacement} : Values();
  });
}

Graph rewrite_nodes(const Graph& graph, NodeRule rule) { return Rewriter(graph, rule).run(); }

Rewriter::Rewriter(const Graph& source, NodeRule rule)
    : source_(source),
      rule_(rule),
      builder_(reference::fold),
      mapped_(source.values.size()),
      uses_(count_uses(source)),
      users_(source.values.size()) {
  for (const Node& node : source.nodes) {
    for (const ValueId input : node.inputs) {
      if (input != kAbsent && !node.outputs.empty()) users_[input].emplace_back(source, node.outputs[0]);
    }
  }
}

Graph Rewriter::run() {
  for (const ValueId input : source_.inputs) mapped_[input] = builder_.input(source_.values[input].type);
  for (const bool constants : {true, false}) {
    for (const Node& node : source_.nodes) {
      if (constants == (!node.outputs.empty() && source_.values[node.outputs[0]].constant)) visit(node);
    }
  }
  builder_.set_origins({});
  return builder_.finish(restored(source_.outputs));
}

void Rewriter::visit(const Node& node) {
  builder_.set_origins(node.origins);
  const bool is_copied = has_effect(node.op) || source_.values[node.outputs[0]].constant;
  Values results = is_copied ? Values() : rule_(*this, node);
  if (results.empty()) results = copy(node);
  for (size_t i = 0; i < results.size(); ++i) mapped_[node.outputs[i]] = results[i];
}

Values Rewriter::copy(const Node& node) {
  Op op = node.op;
  for (std::shared_ptr<const Graph>* nested : nested_graphs(op))
    *nested = std::make_shared<const Graph>(rewrite_nodes(**nested, rule_));
  if (node.outputs.size() == 1 && !has_effect(op))
    return {builder_.add(std::move(op), restored(node.inputs), source_.values[node.outputs[0]].type)};
  std::vector<Type> types;
  for (const ValueId output : node.outputs) types.push_back(source_.values[output].type);
  return builder_.append(std::move(op), restored(node.inputs), std::move(types));
}

void Rewriter::replace(Ref old, Value value) {
  mapped_[old.id()] = value;
  for (const Ref& user : users(old)) {
    if (user.as<op::Reshape>() != nullptr && mapped_[user.id()])
      replace(user, builder_.add(user.node()->op, {value}, user.type()));
  }
}

Values Rewriter::inputs(Ref old) const {
  Values values;
  for (const ValueId input : old.node()->inputs) values.push_back((*this)(Ref(source_, input)));
  return values;
}

Values Rewriter::restored(const std::vector<ValueId>& ids) const {
  Values values;
  for (const ValueId id : ids)
    values.push_back(id == kAbsent ? Value() : cast(mapped_[id], source_.values[id].type.dtype));
  return values;
}

void Rewriter::absorb(Ref root, const std::vector<Ref>& leaves) {
  std::set<ValueId> seen;
  for (std::vector<Ref> pending{root}; !pending.empty();) {
    const Ref value = pending.back();
    pending.pop_back();
    if (value.node() == nullptr || value.is_constant() || std::ranges::find(leaves, value) != leaves.end() ||
        !seen.insert(value.id()).second)
      continue;
    builder_.add_origins(value.node()->origins);
    for (const ValueId input : value.node()->inputs) pending.emplace_back(source_, input);
  }
}

}  // namespace keel::passes
