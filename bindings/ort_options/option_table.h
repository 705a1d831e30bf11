// Every option of ONNX Runtime's execution providers that KeelRT knows, and what becomes of it.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "ort_options/provider_options.h"

namespace keel::ort_options {

enum class Treatment : std::uint8_t {
  Flag,     // takes effect, and is on or off
  Value,    // takes effect, and is a number, a path or a list of shapes
  Moot,     // steers a part of ONNX Runtime that KeelRT lacks, or asks for what KeelRT always does
  Ignored,  // asks for something that is not done, but that a program can do without
  Refused,  // asks for something that a program would miss
};

struct Option {
  std::string_view name;
  Treatment treatment;
  const char* listed_default = nullptr;  // null for an option that is listed only if it is given
  std::string_view refusal = {};         // completes "KeelRT refuses it:"
};

std::span<const Option> options_of(Provider provider);

}  // namespace keel::ort_options
