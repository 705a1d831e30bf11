// Conversions of the types of eight bits or fewer that no kernel computes in. Their tensors hold one code in each byte;
// reading is a table look-up, and writing a search.
#pragma once

#include "onnx/import/node_context.h"

namespace keel::onnx {

// How a float becomes a code.
struct Encoding {
  bool saturates = true;
  std::string_view exponent_rounding = "up";  // for float8e8m0 alone: up, down or nearest
};

// As ONNX's Cast, between any two types.
Value convert_type(Value x, DType to, const Encoding& encoding = {});

// The least and the greatest value of an integer type, coded or not, of up to 32 bits.
std::optional<Range> integer_range(DType dtype);

}  // namespace keel::onnx
