#include "base/dtype.h"

#include <array>
#include <utility>

namespace keel {
namespace {

constexpr std::array<std::pair<DType, std::string_view>, 25> kNames{{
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
    {DType::F8E4M3FN, "float8_e4m3fn"},
    {DType::F8E4M3FNUZ, "float8_e4m3fnuz"},
    {DType::F8E5M2, "float8_e5m2"},
    {DType::F8E5M2FNUZ, "float8_e5m2fnuz"},
    {DType::U4, "uint4"},
    {DType::I4, "int4"},
    {DType::F4E2M1, "float4_e2m1fn"},
    {DType::F8E8M0, "float8_e8m0fnu"},
    {DType::U2, "uint2"},
    {DType::I2, "int2"},
    {DType::F6E2M3, "float6_e2m3fn"},
    {DType::F6E3M2, "float6_e3m2fn"},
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
