// The graph as text, for people.
#pragma once

#include <string>

#include "ir/graph.h"

namespace keel {

std::string to_string(const Graph& graph, const std::vector<Origin>& origins);

// The ONNX nodes that a node or step came from.
std::string origin_text(const Origins& which, const std::vector<Origin>& origins);

}  // namespace keel
