// Between the parts of a model's inputs and outputs (see declared_parts.h) and the items that its nodes use.
#pragma once

#include "onnx/import/item.h"

namespace keel::onnx {

// Without the shape of a sequence's tensors.
Form declared_form(const Declaration& whole);

// `parts` has a value for each of the graph's inputs.
Items input_items(const GraphProto& graph, const Values& parts);

// Fails if an item is not what the graph declares.
Values output_parts(Builder& builder, const GraphProto& graph, const Items& outputs);

}  // namespace keel::onnx
