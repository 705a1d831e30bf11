#include "compiler/passes/cache_kinds.h"

#include <algorithm>
#include <limits>

#include "compiler/passes/rewrite.h"
#include "ir/composite.h"

namespace keel::passes {
namespace {

bool is_eviction(const Node& node) { return kind_of<CacheEviction>(node.op) != nullptr; }

Graph with_evictions_last(Graph graph) {
  std::vector<bool> is_read(graph.values.size());
  for (Node& node : graph.nodes) {
    for (std::shared_ptr<const Graph>* nested : nested_graphs(node.op))
      *nested = std::make_shared<const Graph>(with_evictions_last(**nested));
    for (const ValueId input : node.inputs) {
      if (input != kAbsent) is_read[input] = true;
    }
  }
  std::ranges::stable_partition(graph.nodes,
                                [&](const Node& node) { return !is_eviction(node) || is_read[node.outputs[0]]; });
  for (int index = 0; index < std::ssize(graph.nodes); ++index) {
    for (const ValueId output : graph.nodes[index].outputs) graph.values[output].producer = index;
  }
  return graph;
}

// The run of evictions of like caches that ends with this one. It is empty if the run goes on, in a graph that has no
// other reader of their results.
std::vector<const Node*> evictions_ending_with(Rewriter& rewriter, const Node& node) {
  const Graph& graph = rewriter.source();
  const auto joins = [&](int index) {
    if (index < 0 || index >= std::ssize(graph.nodes) || !is_eviction(graph.nodes[index])) return false;
    const Node& other = graph.nodes[index];
    const auto type_of = [&](ValueId id) { return graph.values[id].type; };
    return rewriter.users({graph, other.outputs[0]}).empty() &&
           std::ranges::equal(other.inputs, node.inputs, {}, type_of, type_of);
  };
  const int own = graph.values[node.outputs[0]].producer;
  int first = own;
  while (joins(own) && joins(first - 1)) --first;
  first += (own - first) / kMostEvictedCaches * kMostEvictedCaches;
  if (joins(own) && joins(own + 1) && own + 1 - first < kMostEvictedCaches) return {};
  std::vector<const Node*> run;
  for (int index = first; index <= own; ++index) run.push_back(&graph.nodes[index]);
  return run;
}

Values take_evictions(Rewriter& rewriter, const Node& old, const CacheKinds& kinds) {
  const auto kind = kinds.eviction(rewriter.source().values[old.outputs[0]].type);
  const std::vector<const Node*> run = evictions_ending_with(rewriter, old);
  if (!kind || run.empty()) return {};
  Values operands;
  for (const Node* node : run) {
    std::ranges::copy(rewriter.inputs(*node), std::back_inserter(operands));
    rewriter.builder().add_origins(node->origins);
  }
  const Values results = add_composite(kind, operands, [&](const Values& all) {
    Values caches;
    for (auto own = all.begin(); own != all.end(); own += CacheEviction::kOperandsOfCache) {
      caches.push_back(inline_body(std::get<op::Composite>(run[caches.size()]->op),
                                   {own, own + CacheEviction::kOperandsOfCache})[0]);
    }
    return caches;
  });
  for (size_t i = 0; i + 1 < run.size(); ++i) rewriter.replace({rewriter.source(), run[i]->outputs[0]}, results[i]);
  return {results.back()};
}

}  // namespace

CacheSizes::CacheSizes(const CachedAttention& form, const operation::Composite& op)
    : tokens_(op.operands[CachedAttention::kQueries].shape[1]), is_prompt_(form.is_prompt) {
  const Dim& capacity = op.operands[CachedAttention::kPastKeys].shape[2];
  const Dim rows = form.presents == CachedAttention::Presents::NewRows
                       ? capacity + tokens_
                       : op.results[CachedAttention::kPresentKeys].shape[2];
  const auto within = [&](const Dim& count, size_t index) {
    return op.operands[index] ? min(count, op.operands[index].shape.back()) : count;
  };
  most_before_ = within(min(capacity, rows - tokens_), CachedAttention::kBeams);
  keys_ = within(rows, CachedAttention::kBias);
}

CacheLimits CacheSizes::limits(SymbolValues symbols) const {
  const auto value = [&](const Dim& dim) {
    return static_cast<int>(std::clamp<int64_t>(dim.evaluate(symbols), -1, std::numeric_limits<int>::max()));
  };
  return {value(tokens_), value(most_before_), value(keys_), value(is_prompt_) != 0};
}

Graph take_caches(const Graph& graph, const CacheKinds& kinds) {
  const auto rule = [&](Rewriter& rewriter, const Node& old) {
    if (is_eviction(old)) return take_evictions(rewriter, old, kinds);
    const auto* form = kind_of<CachedAttention>(old.op);
    const auto kind = form != nullptr ? kinds.attention(*form, rewriter.inputs(old)) : nullptr;
    return kind ? add_composite({kind, std::get<op::Composite>(old.op).body}, rewriter.inputs(old)) : Values();
  };
  return has_node(graph, &is_eviction) ? rewrite_nodes(with_evictions_last(graph), rule) : rewrite_nodes(graph, rule);
}

}  // namespace keel::passes
