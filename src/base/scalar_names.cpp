#include "base/scalar_names.h"

#include <array>

namespace keel {

std::string_view to_string(MapOp op) {
  constexpr auto kNames = std::to_array<std::string_view>(
      {"neg",         "abs",   "not",  "floor",      "ceil",  "round_even", "sqrt", "exp",  "log",
       "log1p",       "erf",   "tanh", "sigmoid",    "sin",   "cos",        "tan",  "asin", "acos",
       "atan",        "sinh",  "cosh", "asinh",      "acosh", "atanh",      "add",  "sub",  "mul",
       "div",         "rem",   "pow",  "min",        "max",   "and",        "or",   "xor",  "shift_left",
       "shift_right", "equal", "less", "less_equal", "select"});
  static_assert(kNames.size() == static_cast<size_t>(MapOp::Select) + 1);
  return kNames.at(static_cast<size_t>(op));
}

std::string_view to_string(ReduceOp op) {
  constexpr auto kNames = std::to_array<std::string_view>({"sum", "product", "min", "max"});
  return kNames.at(static_cast<size_t>(op));
}

std::string_view to_string(ActivationKind kind) {
  constexpr auto kNames = std::to_array<std::string_view>(
      {"none", "clip", "leaky_relu", "gelu", "gelu_tanh", "sigmoid", "silu", "hard_swish", "tanh"});
  static_assert(kNames.size() == static_cast<size_t>(ActivationKind::Tanh) + 1);
  return kNames.at(static_cast<size_t>(kind));
}

}  // namespace keel
