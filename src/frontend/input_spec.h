// The inputs that a model is imported for, and what an importer throws if it needs to know more about them.
#pragma once

#include <optional>
#include <set>
#include <vector>

#include "base/error.h"
#include "base/tensor.h"
#include "shape/shape.h"

namespace keel {

// Each dim is a constant or one symbol.
struct InputSpec {
  Type type;
  std::optional<Tensor> value;
};

struct InputSpecs {
  std::vector<InputSpec> inputs;
  int symbol_count = 0;
  std::vector<int64_t> example;  // if they are for a request, each symbol's value in it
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

}  // namespace keel
