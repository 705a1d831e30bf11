#include "compiler/passes/passes.h"
#include "compiler/passes/recognition.h"

namespace keel::passes {

Ref find_behind(Ref value, int depth, bool (*is_wanted)(Ref)) {
  if (value.node() == nullptr || value.is_constant()) return {};
  if (is_wanted(value)) return value;
  const Node& node = *value.node();
  // A wide concatenation would multiply the work, and is part of no pattern.
  if (depth == 0 || !is_fusable(node.op) || is<op::Reduce, op::Concat>(node.op)) return {};
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    if (const Ref found = find_behind(value.input(i), depth - 1, is_wanted)) return found;
  }
  return {};
}

Graph recognise(const Graph& graph) {
  return rewrite(graph, [](Rewriter& rewriter, Ref old) {
    Miss ignored;
    return old.as<op::Map>() != nullptr ? recognise_norm(rewriter, old, ignored)
                                        : recognise_attention(rewriter, old, ignored);
  });
}

}  // namespace keel::passes
