// Says why parts of a graph that resemble attention, a norm or GELU are not recognised as one.
#pragma once

#include <string>
#include <vector>

#include "ir/graph.h"

namespace keel::passes {

// A line for each, for a graph that recognise() has returned. `origins` are the module's.
std::string near_matches(const Graph& graph, const std::vector<Origin>& origins);

}  // namespace keel::passes
