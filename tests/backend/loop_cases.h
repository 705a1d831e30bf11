// The loop programs of the conformance suite. They run on each device and, without a GPU, through ptxas.
#pragma once

#include <vector>

#include "backend/loop_builder.h"

namespace keel::test {

using LoopCases = std::vector<LoopCase>;

// Every MapOp on every type that it takes, at the corner values.
LoopCases arithmetic_cases();
// Loads, stores, conversions and narrowings between all types.
LoopCases conversion_cases();
// These take the target's index type.
LoopCases movement_cases(DType index_type);
LoopCases indexing_cases(DType index_type);
LoopCases reduction_cases(DType index_type);
LoopCases layout_cases(DType index_type);
// Programs with several outputs or reductions.
LoopCases sibling_cases();

}  // namespace keel::test
