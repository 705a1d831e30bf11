// Finds the matmuls of one input that a back end may compute in one step: a gate with the projection that it
// multiplies, or siblings such as Q, K and V.
#pragma once

#include <map>
#include <vector>

#include "compiler/passes/rewrite.h"

namespace keel::passes {

// Whether a matmul can be computed as soon as its input is, since its epilogue and any packed weights are constant.
bool needs_only_its_input(Ref matmul);

// Serves one rewrite. A back end derives from it to say what its kernel takes.
class ProjectionGrouper {
 public:
  explicit ProjectionGrouper(size_t most_siblings) : most_siblings_(most_siblings) {}
  virtual ~ProjectionGrouper() = default;

  // A Rule.
  Value grouped(Rewriter& rewriter, Ref old);

 private:
  virtual bool takes(Rewriter& rewriter, Ref matmul) = 0;
  // About two matmuls of one input that it takes.
  virtual bool go_together(Ref a, Ref b, bool gated) = 0;
  // Gives the result of each matmul, or if `gated` the product of the two, of which the second has no activation. It
  // may give nothing for a lone matmul, which then stays as it is.
  virtual Values add(Rewriter& rewriter, const std::vector<Ref>& matmuls, bool gated) = 0;

  bool is_member(Rewriter& rewriter, Ref value) { return value.as<op::MatMul>() != nullptr && takes(rewriter, value); }
  // The gate and then the other factor, or nothing.
  std::vector<Ref> gated_pair(Rewriter& rewriter, Ref multiplication);
  bool is_in_gated_pair(Rewriter& rewriter, Ref value);
  std::vector<Ref> with_later_siblings(Rewriter& rewriter, Ref first);

  size_t most_siblings_;
  std::map<const Node*, Value> made_;  // siblings that were computed with an earlier matmul
};

}  // namespace keel::passes
