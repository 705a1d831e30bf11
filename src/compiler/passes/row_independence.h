// Proves that each row of a batch gets the results that it would get alone, so that unrelated requests may share a run.
// It works on the graph as imported, and whatever it has no rule for is not proved.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "ir/graph.h"

namespace keel::passes {

struct RowProof {
  // Each is empty if its fact is proved, and otherwise names what prevents that. The second fact implies the first.
  std::string why_no_batch_axis;    // the first size of every output is the batch's
  std::string why_not_independent;  // and each row of every output depends only on that row of the inputs
  // The graph is the model's only for the sizes that meet these conditions. None of them involves the batch.
  std::vector<Dim> assumptions;
};

// `batch` is the first size of each input of the model: a symbol that is none of their other sizes, or a number
// above 1. `output_names` follow the graph's outputs.
RowProof prove_rows_independent(const Module& module, const Dim& batch, std::span<const std::string> output_names);

}  // namespace keel::passes
