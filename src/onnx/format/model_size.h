// The limits on a model's size and nesting, checked before any of it is lowered.
#pragma once

#include <cstdint>

#include "onnx/format/model.h"

namespace keel::onnx {

// These fail past their limits.
void check_depth(int depth);
void check_node_count(int64_t nodes);

// The nodes of a model and its nested graphs, counting a function's at each call. Fails past a limit.
int64_t count_nodes(const Model& model);

}  // namespace keel::onnx
