// The PTX for each operation of base/scalar_math.h. Types are register types, and operands are registers.
#pragma once

#include "backends/cuda/loops/ptx_writer.h"
#include "base/scalar_ops.h"

namespace keel::cuda {

Operand write_literal(PtxWriter& ptx, DType type, uint64_t bits);
Operand write_select(PtxWriter& ptx, DType type, const Operand& condition, const Operand& if_true,
                     const Operand& if_false);
// `type` is that of the last operand.
Operand write_apply(PtxWriter& ptx, MapOp op, DType type, const Operands& operands);
Operand write_convert(PtxWriter& ptx, DType to, DType from, const Operand& value);

Operand write_identity(PtxWriter& ptx, ReduceOp op, DType type);
Operand write_combine(PtxWriter& ptx, ReduceOp op, DType type, const Operand& a, const Operand& b);

}  // namespace keel::cuda
