// How much a model may compute while it loads. A few bytes of ONNX can describe a constant of any size.
#pragma once

#include <cstdint>

#include "ir/graph.h"

namespace keel::reference {

// The bytes of a value that is constant.
int64_t constant_bytes(Ref value);

// Fails if constants of `computed` bytes are too much to make from `stored` bytes of weights.
void check_folded_bytes(int64_t computed, int64_t stored);

// The same for each step on the way to one constant.
void check_folded_bytes(const Graph& graph, const std::vector<const Node*>& steps);

}  // namespace keel::reference
