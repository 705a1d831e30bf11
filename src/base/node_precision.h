// Precisions as users write them.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/dtype.h"

namespace keel {

// In lower case.
inline std::optional<Precision> precision_named(std::string_view name) {
  for (const Precision precision : {Precision::Fp32, Precision::Tf32, Precision::Fp16, Precision::Bf16}) {
    if (name == to_string(precision)) return precision;
  }
  return std::nullopt;
}

struct NodePrecision {
  std::string nodes;  // a pattern for the names of ONNX nodes
  Precision precision = Precision::Fp32;

  bool operator==(const NodePrecision&) const = default;
};

}  // namespace keel
