// Decides which values of a legalised graph are stored in memory. Each stored value that a fusable node computes is the
// root of a region: one kernel, which also computes everything between it and the stored values before it.
#pragma once

#include <map>
#include <vector>

#include "ir/view.h"

namespace keel::passes {

// A region that computes a concatenation tests each of its parts for every element.
constexpr size_t kMostFusedParts = 6;

struct Fusion {
  // Never true of a Reshape, whose bytes are its operand's. A stored constant is computed while compiling.
  std::vector<bool> stored;
  // True of a stored concatenation whose parts are each written by a region of their own.
  std::vector<bool> by_parts;
  // Where each node that has a kernel of its own finds its operands, by the node's first result. The bases are stored.
  std::map<ValueId, std::vector<View>> operands;
};

// `alignment` and `strided_weights` say which views the target's kernels can read; see plan/operations.h. A target
// with an alignment also masks loads cheaply, and so has concatenations fused.
Fusion fuse(const Graph& graph, int64_t alignment, bool strided_weights);

}  // namespace keel::passes
