// The scores that a forest of decision trees gives to each sample.
#pragma once

#include <cstdint>
#include <string>

#include "base/composite_kind.h"
#include "base/scalar_ops.h"

namespace keel {

// scores[sample, target] combines values[leaf, target] over the leaves that x[sample, :] reaches, one in each tree.
//
// The other operands are constant vectors with an entry for each slot. A slot holds a node, and the last `trees` slots
// hold the roots. A sample goes on to the slot `next` if low <= x[feature] <= high, or if that is NaN and the slot
// passes NaN, and otherwise to the slot after `next`. A leaf's test always fails and leads back to its own slot. No
// path has a cycle, and every feature lies within x. The reals are all F32 or all F64.
class ForestScores final : public CompositeKind {
 public:
  enum Operand : std::uint8_t { kSamples, kFeatures, kNext, kHigh, kLow, kPassesNan, kLeaves, kValues, kScores };

  ForestScores(int64_t count, ReduceOp op) : trees(count), combine(op) {}

  [[nodiscard]] std::string name() const override { return "forest trees=" + std::to_string(trees); }

  int64_t trees;
  ReduceOp combine;  // Sum, Min or Max
};

}  // namespace keel
