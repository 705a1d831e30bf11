// Decides which values of a legalised graph are stored in memory. Each stored value that a fusable node computes is the
// root of a region: one kernel, which also computes everything between it and the stored values before it.
#pragma once

#include <array>
#include <map>
#include <set>
#include <vector>

#include "compiler/passes/passes.h"
#include "ir/view.h"

namespace keel::passes {

// A region that computes a concatenation tests each of its parts for every element.
constexpr size_t kMostFusedParts = 6;

// Where a convolution writes its result, instead of a buffer of its own.
struct Join {
  ValueId concat = kAbsent;
  Dim first_channel;
};

struct Fusion {
  // Never true of a Reshape, whose bytes are its operand's. A stored constant is computed while compiling.
  std::vector<bool> stored;
  // True of a stored concatenation whose parts are each written by a kernel of their own.
  std::vector<bool> by_parts;
  // Where each node that has a kernel of its own finds its operands, by the node's first result. The bases are stored.
  std::map<ValueId, std::vector<View>> operands;

  // For a target that folds neighbours; see plan/operations.h. The first two go by the convolution's result.
  std::map<ValueId, Join> joins;
  std::map<ValueId, std::array<int64_t, 2>> residual_repeats;
  // The additions that the norm after them computes, and writes if they are stored. Its last operand is the addend.
  std::set<ValueId> sums_in_norms;
};

// The fusion of each graph, worked out when it is first needed. The limits say which views the target's kernels can
// read. A target with an alignment also masks loads cheaply, and so has concatenations fused.
class Fusions {
 public:
  explicit Fusions(KernelLimits limits) : limits_(std::move(limits)) {}

  const Fusion& of(const Graph& graph);

 private:
  KernelLimits limits_;
  std::map<const Graph*, Fusion> known_;
};

// Has convolutions write into the concatenation after them and enlarge their residuals, and norms add their operands.
void fold_neighbours(const Graph& graph, int64_t alignment, Fusion& fusion);

}  // namespace keel::passes
