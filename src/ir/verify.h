// Checks the invariants that passes must keep.
#pragma once

#include "ir/graph.h"

namespace keel {

// Fails with Internal, naming the stage that made the graph.
void verify(const Graph& graph, std::string_view stage);

}  // namespace keel
