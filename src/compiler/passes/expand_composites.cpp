#include "compiler/passes/passes.h"
#include "compiler/passes/rewrite.h"
#include "ir/composite.h"
#include "plan/composite.h"

namespace keel::passes {

Graph expand_composites(Graph graph, bool keeps_waiting) {
  const auto is_left_over = [&](const Node& node) {
    const auto* kind = kind_of<CompositeKind>(node.op);
    return kind != nullptr && kind_of<KernelKind>(node.op) == nullptr && !(keeps_waiting && kind->waits_for_users());
  };
  // A body may hold further composites.
  while (has_node(graph, is_left_over)) {
    graph = rewrite_nodes(graph, [&](Rewriter& rewriter, const Node& node) {
      return is_left_over(node) ? inline_body(std::get<op::Composite>(node.op), rewriter.inputs(node)) : Values();
    });
  }
  return graph;
}

}  // namespace keel::passes
