// The sizes and initializers of an ONNX model that a caller replaces at load.
#pragma once

#include "keelrt/model.h"
#include "onnx/format/model.h"

namespace keel::session {

// `overrides` may be null.
onnx::Model overridden(onnx::Model model, const KeelrtOverrides* overrides);

}  // namespace keel::session
