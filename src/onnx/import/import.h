// Lowers an ONNX model to the IR.
#pragma once

#include <vector>

#include "frontend/input_spec.h"
#include "ir/graph.h"
#include "onnx/format/model.h"

namespace keel::onnx {

// Fails with one message that lists every operator of the model that has no lowering.
void check_operators(const Model& model);

// Every node of the model, its nested graphs and its functions, without what encloses them.
std::vector<Origin> all_origins(const Model& model);

// The specs' symbols are those below `symbol_count`.
Module import_model(const Model& model, const std::vector<InputSpec>& inputs, int symbol_count);

}  // namespace keel::onnx
