// A pass builds a new graph from an old one, node by node. Its rule looks for patterns in the old graph and builds
// their replacements in the new one; what the rule leaves alone is copied, and what is then unused is dropped.
#pragma once

#include <vector>

#include "base/function_ref.h"
#include "ir/build.h"

namespace keel::passes {

class Rewriter;

// Returns the new value for an old one, or an absent value to have it copied. Not called for constants or effects.
using Rule = FunctionRef<Value(Rewriter& rewriter, Ref old)>;

Graph rewrite(const Graph& graph, Rule rule);

// As a Rule, for nodes with any number of results. It returns a value for each, or none.
using NodeRule = FunctionRef<Values(Rewriter& rewriter, const Node& old)>;

Graph rewrite_nodes(const Graph& graph, NodeRule rule);

class Rewriter {
 public:
  // The new value for an old one that is constant or comes before the current node.
  [[nodiscard]] Value operator()(Ref old) const { return old ? mapped_[old.id()] : Value(); }
  [[nodiscard]] Values inputs(Ref old) const;
  // In their old types.
  [[nodiscard]] Values inputs(const Node& old) const { return restored(old.inputs); }
  [[nodiscard]] Builder& builder() { return builder_; }

  // Makes the later nodes read another value in place of an earlier one, and of its reshapes.
  void replace(Ref old, Value value);

  // In the old graph.
  [[nodiscard]] const Graph& source() const { return source_; }
  [[nodiscard]] int uses(Ref old) const { return uses_[old.id()]; }
  [[nodiscard]] const std::vector<Ref>& users(Ref old) const { return users_[old.id()]; }

  // Credits what is built next to the ONNX nodes that compute `root` from `leaves`.
  void absorb(Ref root, const std::vector<Ref>& leaves);

 private:
  friend Graph rewrite_nodes(const Graph& graph, NodeRule rule);
  Rewriter(const Graph& source, NodeRule rule);

  Graph run();
  void visit(const Node& node);
  Values copy(const Node& node);
  // In their old types.
  [[nodiscard]] Values restored(const std::vector<ValueId>& ids) const;

  const Graph& source_;
  NodeRule rule_;
  Builder builder_;
  Values mapped_;
  std::vector<int> uses_;
  std::vector<std::vector<Ref>> users_;
};

}  // namespace keel::passes
