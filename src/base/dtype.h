// Element types.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <type_traits>

#include "base/error.h"
#include "base/half.h"

namespace keel {

// The values are ONNX's TensorProto.DataType numbers. A Bool is one byte; any value but 0 is true.
enum class DType : std::uint8_t {
  F32 = 1,
  U8 = 2,
  I8 = 3,
  U16 = 4,
  I16 = 5,
  I32 = 6,
  I64 = 7,
  Bool = 9,
  F16 = 10,
  F64 = 11,
  U32 = 12,
  U64 = 13,
  BF16 = 16,
};

std::optional<DType> dtype_from_number(int64_t number);

// NumPy's spelling: "float32", "int64", "bool".
std::string_view to_string(DType dtype);

// Calls `function(std::type_identity<T>{})` with the C++ type that stores `dtype`. Bool is stored as uint8_t.
template <class Function>
constexpr decltype(auto) with_storage_type(DType dtype, const Function& function) {
  switch (dtype) {
    case DType::F32: return function(std::type_identity<float>{});
    case DType::F64: return function(std::type_identity<double>{});
    case DType::F16: return function(std::type_identity<Float16>{});
    case DType::BF16: return function(std::type_identity<BFloat16>{});
    case DType::I8: return function(std::type_identity<int8_t>{});
    case DType::I16: return function(std::type_identity<int16_t>{});
    case DType::I32: return function(std::type_identity<int32_t>{});
    case DType::I64: return function(std::type_identity<int64_t>{});
    case DType::U16: return function(std::type_identity<uint16_t>{});
    case DType::U32: return function(std::type_identity<uint32_t>{});
    case DType::U64: return function(std::type_identity<uint64_t>{});
    case DType::U8:
    case DType::Bool: break;
  }
  return function(std::type_identity<uint8_t>{});
}

constexpr int64_t size_of(DType dtype) {
  return with_storage_type(dtype, []<class T>(std::type_identity<T>) { return static_cast<int64_t>(sizeof(T)); });
}

constexpr bool is_half(DType dtype) { return dtype == DType::F16 || dtype == DType::BF16; }
constexpr bool is_float(DType dtype) { return is_half(dtype) || dtype == DType::F32 || dtype == DType::F64; }
constexpr bool is_integer(DType dtype) { return !is_float(dtype) && dtype != DType::Bool; }
constexpr bool is_unsigned(DType dtype) {
  return dtype == DType::U8 || dtype == DType::U16 || dtype == DType::U32 || dtype == DType::U64;
}

// The type that arithmetic on `dtype` happens in: one of Bool, I32, I64, U64, F32 and F64.
constexpr DType register_type(DType dtype) {
  if (is_half(dtype)) return DType::F32;
  if (dtype == DType::U32) return DType::I64;
  return is_integer(dtype) && size_of(dtype) < 4 ? DType::I32 : dtype;
}

// How float32 models are computed. Accumulation, norms and softmax are float32 in every mode.
enum class Precision : std::uint8_t { Fp32, Tf32, Fp16, Bf16 };

std::string_view to_string(Precision precision);

}  // namespace keel

template <>
struct std::formatter<keel::DType> : keel::FormatsByToString {};
template <>
struct std::formatter<keel::Precision> : keel::FormatsByToString {};
