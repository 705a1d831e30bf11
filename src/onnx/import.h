// Lowers an ONNX model to the IR.
#pragma once

#include <optional>
#include <vector>

#include "ir/graph.h"
#include "onnx/model.h"

namespace keel::onnx {

// What a model is compiled for. Each dim is a constant or one symbol.
struct InputSpec {
  Type type;
  std::optional<Tensor> value;
};

// Thrown where an operator needs, while compiling, a value that these inputs of the model decide. With no inputs, it
// needs the sizes of them all.
struct NeedsInputValues : Error {
  NeedsInputValues(std::vector<int> which, const std::string& message)
      : Error(ErrorCode::Unsupported, message), inputs(std::move(which)) {}

  std::vector<int> inputs;
};

// Fails with one message that lists every operator of the model that has no lowering.
void check_operators(const Model& model);

// The specs' symbols are those below `symbol_count`. rank_guesser.h explains the guesses.
Module import_model(const Model& model, const std::vector<InputSpec>& inputs, int symbol_count,
                    const std::vector<bool>& rank_guesses = {});

}  // namespace keel::onnx
