#include "compiler/planning/segment_symbols.h"

#include <set>

namespace keel::compiler {

std::vector<std::vector<SymbolId>> segment_symbols(const Graph& graph, const std::vector<bool>& stored) {
  std::vector<std::vector<SymbolId>> segments;
  std::set<SymbolId> symbols;
  const auto include = [&](const std::vector<Dim>& dims) {
    for (const Dim& dim : dims) dim.collect_symbols(symbols);
  };
  const auto end_segment = [&] {
    segments.emplace_back(symbols.begin(), symbols.end());
    symbols.clear();
  };
  std::vector<int64_t> last_seen_in(graph.values.size(), -1);
  // A step also computes the values that are fused into it, which may have been written in an earlier segment.
  const auto include_step = [&](const Node& root) {
    for (std::vector<const Node*> pending{&root}; !pending.empty();) {
      const Node& node = *pending.back();
      pending.pop_back();
      include(dims_of(node.op));
      for (const ValueId output : node.outputs) include(graph.values[output].type.shape);
      for (const ValueId input : node.inputs) {
        if (input == kAbsent || last_seen_in[input] == std::ssize(segments)) continue;
        last_seen_in[input] = std::ssize(segments);
        const Ref value(graph, input);
        include(value.shape());
        // A kernel reads through views, even ones that are stored for another reader.
        if (value.node() != nullptr && (!stored[input] || is_view(value.node()->op))) pending.push_back(value.node());
      }
    }
  };
  for (const Node& node : graph.nodes) {
    if (has_effect(node.op) && !is<op::Require, op::Bitcast>(node.op)) {
      end_segment();
    } else if (node.outputs.empty() || stored[node.outputs[0]]) {
      include_step(node);
    }
  }
  end_segment();
  return segments;
}

}  // namespace keel::compiler
