// Reads the fields of a ModelProto that only describe it.
#pragma once

#include "frontend/metadata.h"
#include "onnx/format/model.h"

namespace keel::onnx {

Metadata read_metadata(const Model& model);

}  // namespace keel::onnx
