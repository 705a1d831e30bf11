// The work that a model's operators need, as against the work that its steps do. An operator that is lowered to more
// arithmetic or more passes over memory than it needs can keep a device at its ceilings and still be slow, so profiles
// and `explain` judge steps by this.
#pragma once

#include <map>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "ir/graph.h"

namespace keel::session {

struct StepWork {
  std::span<const Origin> origins;
  double flops = 0;
  double bytes = 0;
  bool is_selection = false;  // as a forest's kernel is, unlike the maps around it
};

class OperatorNeeds {
 public:
  // The module is as imported, so that each model node's inputs and outputs are still values of it.
  explicit OperatorNeeds(const Module& module);

  // Replaces the work of a run's steps by their shares of what their nodes need, where that is clearly different.
  void judge(std::span<StepWork> steps, SymbolValues symbols) const;

 private:
  using Key = std::pair<std::string, std::string>;  // a node's name and operator

  struct Lowered {
    std::vector<Type> inputs, outputs;
    bool has_sums = false;       // a GEMM, a reduction or a composite, whose arithmetic may exceed the tensors' sizes
    bool is_open_ended = false;  // control flow or the host, whose work the tensors do not bound
    Dim walks;                   // from a tree's root to a leaf
    double nodes_in_each_walk = 0;  // as if the trees were balanced
  };

  struct Need;
  static Need need_of(const std::string& op_type, const Lowered& node, SymbolValues symbols);

  std::map<Key, Lowered> nodes_;
};

}  // namespace keel::session
