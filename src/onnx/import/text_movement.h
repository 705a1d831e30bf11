// The operators on numbers that also serve for strings, since they only move or compare their elements.
#pragma once

#include <string_view>

#include "onnx/import/item.h"

namespace keel::onnx {

// Whether the operator's results are strings. Fails if it is given strings that it cannot take.
bool gives_text(std::string_view operator_name, const Items& inputs);

}  // namespace keel::onnx
