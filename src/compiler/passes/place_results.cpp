// A concatenation along the last axis costs nothing where the kernels of its parts write straight into it.
#include "compiler/passes/fuse.h"
#include "ir/build.h"

namespace keel::passes {
namespace {

// The parts that can be written in place. Nodes up to `segment_start` run before the concatenation's buffer exists.
std::map<ValueId, View> parts_in_place(Ref concat, const TargetRules& rules, const Readers& readers,
                                       int segment_start) {
  const int64_t multiple = std::max<int64_t>(rules.traits().alignment / size_of(concat.dtype()), 1);
  const Dim& width = concat.dim(-1);
  std::map<ValueId, View> places;
  if (concat.as<op::Concat>()->axis != concat.rank() - 1 || !width.is_constant() || !width.divisible_by(multiple))
    return places;
  Dim start;
  for (const ValueId id : concat.node()->inputs) {
    const Ref part(concat.graph(), id);
    const Ref result = part.unreshaped();
    if (concat.graph().values[result.id()].producer > segment_start && rules.writes_strided(result) &&
        readers.count(result) == 1 && result.dim(-1) == part.dim(-1) && start.divisible_by(multiple))
      places[result.id()] = {concat.id(),
                             {start, dense_layout(with_dim(result.shape(), result.rank() - 1, width)).strides}};
    start = start + part.dim(-1);
  }
  return places;
}

}  // namespace

Readers::Readers(const Graph& graph) : all_(graph.values.size()) {
  const auto note = [&](ValueId value, int node) {
    Entry& entry = all_[Ref(graph, value).unreshaped().id()];
    if (entry.count++ == 0) entry.first = node;
  };
  for (int index = 0; index < std::ssize(graph.nodes); ++index) {
    const Node& node = graph.nodes[index];
    for (const ValueId input : node.inputs) {
      if (input != kAbsent && !is<op::Reshape>(node.op)) note(input, index);
    }
  }
  for (const ValueId output : graph.outputs) note(output, static_cast<int>(graph.nodes.size()));
}

void place_results(const Graph& graph, const TargetRules& rules, Fusion& fusion) {
  const Readers readers(graph);
  int segment_start = -1;
  for (int index = 0; index < std::ssize(graph.nodes); ++index) {
    const Node& node = graph.nodes[index];
    if (has_effect(node.op) && !is<op::Require>(node.op)) segment_start = index;
    if (!is<op::Concat>(node.op)) continue;
    const Ref concat(graph, node.outputs[0]);
    if (concat.is_constant() || !fusion.stored[concat.id()]) continue;
    std::map<ValueId, View> places = parts_in_place(concat, rules, readers, segment_start);
    // Each of the other parts would need a launch of its own.
    if (places.empty() || (!fusion.by_parts[concat.id()] && node.inputs.size() - places.size() > 1)) continue;
    fusion.by_parts[concat.id()] = true;
    fusion.results.merge(places);
  }
}

}  // namespace keel::passes
