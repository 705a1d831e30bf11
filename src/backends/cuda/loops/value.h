// A value in generated code, as a register plus a constant. Keeping the constant apart shows which of a thread's
// addresses are neighbours and which of its bounds tests must agree.
#pragma once

#include <cstdint>

#include "backends/cuda/loops/ptx_writer.h"
#include "base/scalar_ops.h"

namespace keel::cuda {

// The widest access in bytes, and so the greatest alignment worth knowing, in any unit.
constexpr int64_t kVectorBytes = 16;

struct Value {
  Operand base;           // empty for a constant
  int64_t constant = 0;   // 0 unless this is an I32 or I64
  int64_t alignment = 1;  // a power of two that divides the base

  static Value of(int64_t number) { return {.constant = number, .alignment = kVectorBytes}; }
};

// The greatest power of two, up to kVectorBytes, that divides `number`.
int64_t alignment_of(int64_t number);

// `number` as an immediate of an integer type, wrapped to it.
Operand immediate(DType type, int64_t number);

Operand in_register(PtxWriter& ptx, DType type, const Value& value);

// sum + a * b, wrapping.
Value multiply_add(PtxWriter& ptx, DType type, const Value& a, const Value& b, Value sum);

// Rewrites the operands of Less or LessEqual so that comparisons which alignment proves equal are spelled alike.
void align_comparison(MapOp op, Value& a, Value& b);

}  // namespace keel::cuda
