#include "frontend/declaration.h"

#include <array>

#include "base/error.h"

namespace keel {

DType element_type(int64_t number) {
  if (const auto dtype = dtype_from_number(number)) return *dtype;
  const std::string name = element_type_text(number);
  fail(ErrorCode::Unsupported, "the element type {} is not supported",
       name != element_type_text(0) ? name : std::to_string(number));
}

std::string element_type_text(int64_t element_type) {
  constexpr auto kNames = std::to_array<std::string_view>(
      {"undefined",      "float",      "uint8",          "int8",       "uint16",    "int16",
       "int32",          "int64",      "string",         "bool",       "float16",   "double",
       "uint32",         "uint64",     "complex64",      "complex128", "bfloat16",  "float8e4m3fn",
       "float8e4m3fnuz", "float8e5m2", "float8e5m2fnuz", "uint4",      "int4",      "float4e2m1",
       "float8e8m0",     "uint2",      "int2",           "float6e2m3", "float6e3m2"});
  return std::string(kNames.at(element_type > 0 && element_type < std::ssize(kNames) ? element_type : 0));
}

std::string type_text(const Declaration& value) {
  std::string text = formatted("tensor({})", element_type_text(value.element_type));
  if (value.container == Container::Map || value.container == Container::Maps)
    text = formatted("map({},{})", element_type_text(value.key_type), text);
  if (value.container == Container::Sequence || value.container == Container::Maps) text = formatted("seq({})", text);
  return value.is_optional ? formatted("optional({})", text) : text;
}

}  // namespace keel
