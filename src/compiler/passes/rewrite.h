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

class Rewriter {
 public:
  // The new value for an old one that is constant or comes before the current node.
  [[nodiscard]] Value operator()(Ref old) const { return old ? mapped_[old.id()] : Value(); }
  [[nodiscard]] Values inputs(Ref old) const;
  [[nodiscard]] Builder& builder() { return builder_; }

  // In the old graph.
  [[nodiscard]] int uses(Ref old) const { return uses_[old.id()]; }
  [[nodiscard]] const std::vector<Ref>& users(Ref old) const { return users_[old.id()]; }

  // Credits what is built next to the ONNX nodes that compute `root` from `leaves`.
  void absorb(Ref root, const std::vector<Ref>& leaves);

 private:
  friend Graph rewrite(const Graph& graph, Rule rule);
  Rewriter(const Graph& source, Rule rule);

  Graph run();
  void visit(const Node& node);
  // In their old types.
  [[nodiscard]] Values restored(const std::vector<ValueId>& ids) const;

  const Graph& source_;
  Rule rule_;
  Builder builder_;
  Values mapped_;
  std::vector<int> uses_;
  std::vector<std::vector<Ref>> users_;
};

}  // namespace keel::passes
