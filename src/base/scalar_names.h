// Lower-case names of the scalar operations, for graph dumps and messages.
#pragma once

#include <string_view>

#include "base/format.h"
#include "base/scalar_ops.h"

namespace keel {

std::string_view to_string(MapOp op);
std::string_view to_string(ReduceOp op);
std::string_view to_string(ActivationKind kind);

}  // namespace keel

template <>
struct std::formatter<keel::MapOp> : keel::FormatsByToString {};
template <>
struct std::formatter<keel::ReduceOp> : keel::FormatsByToString {};
template <>
struct std::formatter<keel::ActivationKind> : keel::FormatsByToString {};
