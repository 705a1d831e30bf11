#include "onnx/format/node_order.h"

#include <unordered_map>
#include <unordered_set>

namespace keel::onnx {
namespace {

std::unordered_set<std::string_view> given_names(const GraphProto& graph) {
  std::unordered_set<std::string_view> names{""};
  for (const Declaration& input : graph.inputs) names.insert(input.name);
  for (const NamedTensor& initializer : graph.initializers) names.insert(initializer.name);
  return names;
}

}  // namespace

void for_each_outer_name(const GraphProto& graph, FunctionRef<void(std::string_view)> visit) {
  std::unordered_set<std::string_view> own = given_names(graph);
  for (const NodeProto& node : graph.nodes) own.insert(node.outputs.begin(), node.outputs.end());
  const auto if_outer = [&](std::string_view name) {
    if (!own.contains(name)) visit(name);
  };
  for (const NodeProto& node : graph.nodes) for_each_name_used(node, if_outer);
  for (const Declaration& output : graph.outputs) if_outer(output.name);
}

void for_each_name_used(const NodeProto& node, FunctionRef<void(std::string_view)> visit) {
  for (const std::string_view name : node.inputs) visit(name);
  for (const Attribute& attribute : node.attributes) {
    if (const auto* nested = std::get_if<std::shared_ptr<const GraphProto>>(&attribute.value))
      for_each_outer_name(**nested, visit);
  }
}

void sort_nodes(GraphProto& graph) {
  const std::unordered_set<std::string_view> given = given_names(graph);
  std::unordered_map<std::string_view, size_t> producers;
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    for (const std::string_view name : graph.nodes[index].outputs) {
      if (!given.contains(name)) producers.emplace(name, index);
    }
  }
  // Depth first, without recursion: a node stays on the stack, opened, until those above it are placed.
  enum class Stage : std::uint8_t { Waiting, Opened, Placed };
  std::vector<Stage> stages(graph.nodes.size(), Stage::Waiting);
  std::vector<size_t> pending;
  for (size_t index = graph.nodes.size(); index-- > 0;) pending.push_back(index);
  std::vector<NodeProto> sorted;
  sorted.reserve(graph.nodes.size());
  while (!pending.empty()) {
    const size_t index = pending.back();
    if (stages[index] == Stage::Waiting) {
      stages[index] = Stage::Opened;
      for_each_name_used(graph.nodes[index], [&](std::string_view name) {
        const auto producer = producers.find(name);
        if (producer != producers.end() && stages[producer->second] == Stage::Waiting)
          pending.push_back(producer->second);
      });
      continue;
    }
    if (stages[index] == Stage::Opened) sorted.push_back(std::move(graph.nodes[index]));
    stages[index] = Stage::Placed;
    pending.pop_back();
  }
  graph.nodes = std::move(sorted);
}

}  // namespace keel::onnx
