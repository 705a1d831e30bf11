#include "ir/graph.h"

#include <algorithm>
#include <set>

namespace keel {

void merge_origins(Origins& into, const Origins& more) {
  Origins both;
  std::ranges::set_union(into, more, std::back_inserter(both));
  if (both.size() > 2 * kOriginsAtEachEnd) both.erase(both.begin() + kOriginsAtEachEnd, both.end() - kOriginsAtEachEnd);
  into = std::move(both);
}

std::vector<Origin> origins_at(const Origins& which, const std::vector<Origin>& origins) {
  std::vector<Origin> chosen;
  chosen.reserve(which.size());
  for (const int index : which) chosen.push_back(origins[index]);
  return chosen;
}

const Dim& Ref::dim(int axis) const {
  if (axis < -rank() || axis >= rank()) fail(ErrorCode::InvalidModel, "a value of type {} has too few axes", type());
  return shape()[axis < 0 ? axis + rank() : axis];
}

const Node* Ref::node() const {
  const int producer = id_ == kAbsent ? -1 : graph_->values[id_].producer;
  return producer < 0 ? nullptr : &graph_->nodes[producer];
}

std::optional<double> Ref::scalar() const {
  const auto* constant = as<op::Constant>();
  if (constant == nullptr || constant->tensor.size() != 1) return std::nullopt;
  return constant->tensor.reals()[0];
}

Ref Ref::unreshaped() const {
  Ref value = *this;
  while (value.as<op::Reshape>() != nullptr) value = value.input(0);
  return value;
}

bool has_node(const Graph& graph, FunctionRef<bool(const Node&)> test) {
  return std::ranges::any_of(graph.nodes, [&](const Node& node) {
    return test(node) ||
           std::ranges::any_of(nested_graphs(node.op), [&](const auto* nested) { return has_node(**nested, test); });
  });
}

std::vector<int> count_uses(const Graph& graph) {
  std::vector<int> uses(graph.values.size());
  for (const Node& node : graph.nodes) {
    for (const ValueId input : node.inputs) {
      if (input != kAbsent) ++uses[input];
    }
  }
  for (const ValueId output : graph.outputs) ++uses[output];
  return uses;
}

Graph pruned(Graph graph) {
  std::vector<bool> needed(graph.values.size());
  std::vector<bool> kept(graph.nodes.size());
  for (const ValueId output : graph.outputs) needed[output] = true;
  for (size_t index = graph.nodes.size(); index-- > 0;) {
    const Node& node = graph.nodes[index];
    kept[index] = has_effect(node.op) || std::ranges::any_of(node.outputs, [&](ValueId id) { return needed[id]; });
    for (const ValueId input : node.inputs) {
      if (kept[index] && input != kAbsent) needed[input] = true;
    }
  }

  Graph result;
  std::vector<ValueId> renamed(graph.values.size(), kAbsent);
  const auto define = [&](ValueId id, int producer) {
    renamed[id] = static_cast<ValueId>(result.values.size());
    result.values.emplace_back(std::move(graph.values[id])).producer = producer;
    return renamed[id];
  };
  for (const ValueId input : graph.inputs) result.inputs.push_back(define(input, -1));
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    if (!kept[index]) continue;
    Node& node = graph.nodes[index];
    for (ValueId& input : node.inputs) input = input == kAbsent ? kAbsent : renamed[input];
    for (ValueId& output : node.outputs) output = define(output, static_cast<int>(result.nodes.size()));
    result.nodes.push_back(std::move(node));
  }
  for (const ValueId output : graph.outputs) result.outputs.push_back(renamed[output]);
  return result;
}

std::vector<const Node*> ancestors(Ref value) {
  const Graph& graph = value.graph();
  std::set<int> found;
  for (std::vector<ValueId> pending{value.id()}; !pending.empty();) {
    const int producer = pending.back() == kAbsent ? -1 : graph.values[pending.back()].producer;
    pending.pop_back();
    if (producer < 0 || !found.insert(producer).second) continue;
    std::ranges::copy(graph.nodes[producer].inputs, std::back_inserter(pending));
  }
  std::vector<const Node*> nodes;
  nodes.reserve(found.size());
  for (const int index : found) nodes.push_back(&graph.nodes[index]);
  return nodes;
}

}  // namespace keel
