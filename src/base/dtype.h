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
  // The coded types. Each element is a code in the low bits of a byte of its own, which kernels only move.
  F8E4M3FN = 17,
  F8E4M3FNUZ = 18,
  F8E5M2 = 19,
  F8E5M2FNUZ = 20,
  U4 = 21,
  I4 = 22,
  F4E2M1 = 23,
  F8E8M0 = 24,
  U2 = 25,
  I2 = 26,
  F6E2M3 = 27,
  F6E3M2 = 28,
};

std::optional<DType> dtype_from_number(int64_t number);

// As NumPy and ml_dtypes spell it: "float32", "int64", "bool".
std::string_view to_string(DType dtype);

// Calls `function(std::type_identity<T>{})` with the C++ type that stores `dtype`. Bool and the coded types
// are stored as uint8_t.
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
    default: break;
  }
  return function(std::type_identity<uint8_t>{});
}

constexpr int64_t size_of(DType dtype) {
  return with_storage_type(dtype, []<class T>(std::type_identity<T>) { return static_cast<int64_t>(sizeof(T)); });
}

constexpr bool is_half(DType dtype) { return dtype == DType::F16 || dtype == DType::BF16; }
constexpr bool is_float(DType dtype) { return is_half(dtype) || dtype == DType::F32 || dtype == DType::F64; }
constexpr bool is_coded(DType dtype) { return dtype > DType::BF16; }
constexpr bool is_integer(DType dtype) { return !is_float(dtype) && !is_coded(dtype) && dtype != DType::Bool; }
constexpr bool is_unsigned(DType dtype) {
  return dtype == DType::U8 || dtype == DType::U16 || dtype == DType::U32 || dtype == DType::U64;
}

constexpr int64_t bits_of(DType dtype) {
  if (dtype == DType::U2 || dtype == DType::I2) return 2;
  if (dtype == DType::F6E2M3 || dtype == DType::F6E3M2) return 6;
  return dtype == DType::U4 || dtype == DType::I4 || dtype == DType::F4E2M1 ? 4 : 8 * size_of(dtype);
}

// The type under which back ends see `dtype`.
constexpr DType without_coding(DType dtype) { return is_coded(dtype) ? DType::U8 : dtype; }

// The type that arithmetic on `dtype` happens in: one of Bool, I32, I64, U64, F32 and F64.
constexpr DType register_type(DType dtype) {
  if (is_half(dtype)) return DType::F32;
  if (dtype == DType::U32) return DType::I64;
  return dtype != DType::Bool && size_of(dtype) < 4 ? DType::I32 : dtype;
}

// How float32 models are computed. Accumulation, norms and softmax are float32 in every mode.
enum class Precision : std::uint8_t { Fp32, Tf32, Fp16, Bf16 };

std::string_view to_string(Precision precision);

}  // namespace keel

template <>
struct std::formatter<keel::DType> : keel::FormatsByToString {};
template <>
struct std::formatter<keel::Precision> : keel::FormatsByToString {};
