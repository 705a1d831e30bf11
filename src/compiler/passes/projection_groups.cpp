#include "compiler/passes/projection_groups.h"

#include <algorithm>

#include "ir/packed_weights.h"
#include "plan/operations.h"

namespace keel::passes {

bool needs_only_its_input(Ref matmul) {
  const Ref packed = packed_weights_of(matmul);
  const auto is_constant = [&](ValueId id) { return id == kAbsent || matmul.graph().values[id].constant; };
  return !matmul.input(operation::kResidual) && is_constant(matmul.input(operation::kBias).id()) &&
         (packed ? std::ranges::all_of(packed.node()->inputs, is_constant)
                 : matmul.input(operation::kWeights).is_constant());
}

Value ProjectionGrouper::grouped(Rewriter& rewriter, Ref old) {
  if (const auto made = made_.extract(old.node())) return made.mapped();
  if (const std::vector<Ref> pair = gated_pair(rewriter, old); !pair.empty()) return add(rewriter, pair, true)[0];
  if (!is_member(rewriter, old) || is_in_gated_pair(rewriter, old)) return {};
  const std::vector<Ref> matmuls = with_later_siblings(rewriter, old);
  const Values results = add(rewriter, matmuls, false);
  for (size_t i = 1; i < results.size(); ++i) made_[matmuls[i].node()] = results[i];
  return results.empty() ? Value() : results[0];
}

std::vector<Ref> ProjectionGrouper::gated_pair(Rewriter& rewriter, Ref multiplication) {
  if (!multiplication.is_map(MapOp::Mul)) return {};
  for (const Ref factor : {multiplication.input(0), multiplication.input(1)}) {
    if (factor.type() != multiplication.type() || rewriter.uses(factor) != 1 || !is_member(rewriter, factor)) return {};
  }
  for (size_t side = 0; side < 2; ++side) {
    const Ref gate = multiplication.input(side);
    const Ref up = multiplication.input(1 - side);
    if (gate.input(operation::kInput) == up.input(operation::kInput) && go_together(gate, up, true) &&
        !up.as<op::MatMul>()->epilogue.has<Activation>())
      return {gate, up};
  }
  return {};
}

bool ProjectionGrouper::is_in_gated_pair(Rewriter& rewriter, Ref value) {
  return rewriter.users(value).size() == 1 && !gated_pair(rewriter, rewriter.users(value)[0]).empty();
}

std::vector<Ref> ProjectionGrouper::with_later_siblings(Rewriter& rewriter, Ref first) {
  const Ref input = first.input(operation::kInput);
  std::vector<Ref> matmuls{first};
  for (const Ref& other : rewriter.users(input)) {
    if (matmuls.size() == most_siblings_) break;
    if (other.id() > first.id() && !made_.contains(other.node()) && is_member(rewriter, other) &&
        other.input(operation::kInput) == input && needs_only_its_input(other) && go_together(first, other, false) &&
        !is_in_gated_pair(rewriter, other))
      matmuls.push_back(other);
  }
  return matmuls;
}

}  // namespace keel::passes
