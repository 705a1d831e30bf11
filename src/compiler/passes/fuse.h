// Decides which values of a legalised graph are stored in memory. Each stored value that a fusable node computes is the
// root of a region, which also computes everything between it and the stored values before it.
#pragma once

#include <map>
#include <vector>

#include "compiler/passes/target_rules.h"
#include "ir/view.h"

namespace keel::passes {

struct Fusion {
  // Never true of a Reshape, whose bytes are its operand's. A stored constant is computed while compiling.
  std::vector<bool> stored;
  // True of a stored concatenation whose parts are each written by a kernel of their own.
  std::vector<bool> by_parts;
  // Where each node that has a kernel of its own finds its operands, by the node's first result. The bases are stored.
  std::map<ValueId, std::vector<View>> operands;
  // Where such a node writes its result, if that is a view of another value and has no buffer of its own. Likewise
  // for a concatenation that is written by parts into a longer one.
  std::map<ValueId, View> results;

  // That view, or else the value's own buffer.
  [[nodiscard]] View place_of(Ref value) const;
};

// The fusion of each graph, worked out when it is first needed.
class Fusions {
 public:
  explicit Fusions(const TargetRules& rules) : rules_(rules) {}

  const Fusion& of(const Graph& graph);

 private:
  const TargetRules& rules_;
  std::map<const Graph*, Fusion> known_;
};

// The nodes that read each value, directly or through reshapes. The graph's outputs count as a last node.
class Readers {
 public:
  explicit Readers(const Graph& graph);

  [[nodiscard]] int count(Ref value) const { return all_[value.unreshaped().id()].count; }
  [[nodiscard]] int first(Ref value) const { return all_[value.unreshaped().id()].first; }

 private:
  struct Entry {
    int count = 0;
    int first = 0;
  };

  std::vector<Entry> all_;
};

// Whether a view's last axis is dense, and its other strides are multiples of that many elements and not negative.
bool has_aligned_rows(const Shape& shape, const std::vector<Dim>& strides, int64_t multiple);

// Fills in Fusion::results.
void place_results(const Graph& graph, const TargetRules& rules, Fusion& fusion);

}  // namespace keel::passes
