// The names that nodes use, and an order in which they can run.
#pragma once

#include <string_view>

#include "base/function_ref.h"
#include "onnx/format/model.h"

namespace keel::onnx {

// The node's inputs, and each use that its nested graphs make of a name from outside them.
void for_each_name_used(const NodeProto& node, FunctionRef<void(std::string_view)> visit);
// The names that a nested graph takes from the graphs around it.
void for_each_outer_name(const GraphProto& graph, FunctionRef<void(std::string_view)> visit);

// Moves each node after those that it depends on, and otherwise keeps the order. A cycle is left for the importer to
// report.
void sort_nodes(GraphProto& graph);

}  // namespace keel::onnx
