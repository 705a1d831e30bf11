// The matchers behind recognise(). Each returns the new value for `root`, or an absent one.
#pragma once

#include <string>

#include "compiler/passes/rewrite.h"

namespace keel::passes {

// Set when the nodes that end in a root look like the pattern, but are not quite it.
struct Miss {
  Ref heart;  // the node that makes them look so: the softmax, or the sum of squares
  Ref at;
  std::string reason;  // about `at`
};

Value recognise_attention(Rewriter& rewriter, Ref root, Miss& miss);
Value recognise_norm(Rewriter& rewriter, Ref root, Miss& miss);

// A value that `is_wanted`, from which at most `depth` maps, casts and movements compute this one.
Ref find_behind(Ref value, int depth, bool (*is_wanted)(Ref));

}  // namespace keel::passes
