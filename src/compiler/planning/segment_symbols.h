// The symbols that each segment's steps depend on. A segment is bound anew only when one of its own changes.
#pragma once

#include <vector>

#include "ir/graph.h"

namespace keel::compiler {

// A segment ends at each node that has an effect, other than a guard. `stored` is the fusion's.
std::vector<std::vector<SymbolId>> segment_symbols(const Graph& graph, const std::vector<bool>& stored);

}  // namespace keel::compiler
