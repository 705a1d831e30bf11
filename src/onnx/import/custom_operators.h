// Adds the operators that a caller has registered to a model that has just been read.
#pragma once

#include "onnx/import/callbacks.h"

namespace keel::onnx {

struct CustomOperators {
  std::vector<SharedBytes> functions;                                    // for read_functions()
  std::map<std::pair<std::string, std::string>, KernelMaker> callbacks;  // by domain and name
};

// Returns the full names of those that the model's own nodes use, in order.
std::vector<std::string> add_custom_operators(Model& model, const CustomOperators& operators);

}  // namespace keel::onnx
