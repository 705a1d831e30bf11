#include "base/dtype.h"

#include <array>
#include <utility>

namespace keel {
namespace {

constexpr std::array<std::pair<DType, std::string_view>, 13> kNames{{
    {DType::F32, "float32"},
    {DType::U8, "uint8"},
    {DType::I8, "int8"},
    {DType::U16, "uint16"},
    {DType::I16, "int16"},
    {DType::I32, "int32"},
    {DType::I64, "int64"},
    {DType::Bool, "bool"},
    {DType::F16, "float16"},
    {DType::F64, "float64"},
    {DType::U32, "uint32"},
    {DType::U64, "uint64"},
    {DType::BF16, "bfloat16"},
}};

}  // namespace

std::optional<DType> dtype_from_number(int64_t number) {
  for (const auto& [dtype, name] : kNames) {
    if (static_cast<int64_t>(dtype) == number) return dtype;
  }
  return std::nullopt;
}

std::string_view to_string(DType dtype) {
  for (const auto& [known, name] : kNames) {
    if (known == dtype) return name;
  }
  return "unknown";
}

std::string_view to_string(Precision precision) {
  constexpr std::array<std::string_view, 4> kPrecisions{"fp32", "tf32", "fp16", "bf16"};
  return kPrecisions.at(static_cast<size_t>(precision));
}

}  // namespace keel
