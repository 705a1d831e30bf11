// Imports a model without making an engine, to show or to count what the compiler does with it.
#pragma once

#include <span>

#include "session/onnx/model_file.h"
#include "session/onnx/onnx_source.h"

namespace keel::session {

struct Imported {
  OnnxSource source;  // holds the module's constants
  Module module;
};

// Inputs, if there are any, fix every size. `options` gain what an engine file decides.
Imported import_alone(ModelFile file, Options& options, std::span<const KeelrtTensor> inputs);

}  // namespace keel::session
