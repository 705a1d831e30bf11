// A back end's rewrites of the graph, as rows of a table.
#pragma once

#include "compiler/passes/target_rules.h"
#include "ir/composite.h"

namespace keel::passes {

template <class... Context>
struct Pattern {
  Phase phase;
  Graph (*apply)(const Graph& graph, const Context&... context);
  // A rewrite copies the graph, so it is skipped unless some node passes this test.
  bool (*concerns)(const Node& node);
};

template <class... Ops>
bool is_op(const Node& node) {
  return is<Ops...>(node.op);
}

template <class... Kinds>
bool is_kind(const Node& node) {
  return ((kind_of<Kinds>(node.op) != nullptr) || ...);
}

// Applies the table's patterns of one phase, in order.
template <class Table, class... Context>
Graph apply_table(const Table& table, Phase phase, Graph graph, const Context&... context) {
  for (const Pattern<Context...>& pattern : table) {
    if (pattern.phase == phase && has_node(graph, pattern.concerns)) graph = pattern.apply(graph, context...);
  }
  return graph;
}

}  // namespace keel::passes
