// A callback as a step on the host. A plan needs the rank of each output, and gains from its sizes. What the kernel
// does not guarantee is assumed from the model's declarations, and where those are missing or wrong the model runs in
// pieces.
#pragma once

#include "onnx/import/scope.h"

namespace keel::onnx {

// Without a value for each output that nothing uses.
std::vector<std::optional<Item>> lower_callback(Scope& scope, const NodeProto& node, const Items& inputs);

}  // namespace keel::onnx
