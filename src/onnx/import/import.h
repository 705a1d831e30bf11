// Lowers an ONNX model to the IR.
#pragma once

#include <optional>
#include <set>
#include <vector>

#include "ir/graph.h"
#include "onnx/format/model.h"

namespace keel::onnx {

// What a model is compiled for. Each dim is a constant or one symbol.
struct InputSpec {
  Type type;
  std::optional<Tensor> value;
};

// Inputs that decide axes or scales are tiny, and no plan is compiled for the values of a larger one.
constexpr int64_t kMostFixedBytes = 4096;

// Thrown where an operator needs, while compiling, a value that these inputs of the model decide. With no inputs, it
// needs their sizes: those of the symbols in `sizes`, if it can tell which.
struct NeedsInputValues : Error {
  NeedsInputValues(std::vector<int> which, const std::string& message)
      : Error(ErrorCode::Unsupported, message), inputs(std::move(which)) {}

  std::vector<int> inputs;
  std::set<SymbolId> sizes;
};

// Thrown where the expression for a size grows too large, which fixed sizes prevent.
struct SizeTooComplex : NeedsInputValues {
  explicit SizeTooComplex(const Error& cause) : NeedsInputValues({}, {}) { Error::operator=(cause); }
};

// Thrown where what an operator needs is known only in the middle of a run, so that the model has to run in pieces.
struct DecidedByData : NeedsInputValues {
  explicit DecidedByData(const std::string& message) : NeedsInputValues({}, message) {}
};

// Fails with one message that lists every operator of the model that has no lowering.
void check_operators(const Model& model);

// Every node of the model, its nested graphs and its functions, without what encloses them.
std::vector<Origin> all_origins(const Model& model);

// The specs' symbols are those below `symbol_count`.
Module import_model(const Model& model, const std::vector<InputSpec>& inputs, int symbol_count);

}  // namespace keel::onnx
