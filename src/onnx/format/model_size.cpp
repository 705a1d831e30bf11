#include "onnx/format/model_size.h"

#include <map>

#include "onnx/import/registry.h"

namespace keel::onnx {
namespace {

constexpr int64_t kMostNodes = 2'000'000;
// Functions may call themselves.
constexpr int kDeepest = 64;

class NodeCounter {
 public:
  explicit NodeCounter(const Functions& functions) : functions_(functions) {}

  int64_t count(const GraphProto& graph, int depth) {
    if (const auto known = counts_.find(&graph); known != counts_.end()) return known->second;
    check_depth(depth);
    int64_t nodes = std::ssize(graph.nodes);
    for (const NodeProto& node : graph.nodes) {
      if (const FunctionProto* function = find_function(functions_, node)) nodes += count(function->body, depth + 1);
      for (const Attribute& attribute : node.attributes) {
        if (const auto* nested = std::get_if<std::shared_ptr<const GraphProto>>(&attribute.value))
          nodes += count(**nested, depth + 1);
      }
      check_node_count(nodes);
    }
    return counts_[&graph] = nodes;
  }

 private:
  const Functions& functions_;
  std::map<const GraphProto*, int64_t> counts_;
};

}  // namespace

void check_depth(int depth) {
  if (depth > kDeepest)
    fail(ErrorCode::Unsupported, "graphs and function calls are nested more than {} deep", kDeepest);
}

void check_node_count(int64_t nodes) {
  if (nodes > kMostNodes)
    fail(ErrorCode::Unsupported, "the model has more than {} nodes, counting each call of a function", kMostNodes);
}

int64_t count_nodes(const Model& model) { return NodeCounter(model.functions).count(model.graph, 1); }

}  // namespace keel::onnx
