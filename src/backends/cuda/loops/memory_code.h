// The PTX that moves a thread's elements between global memory and registers. Neighbouring elements travel together,
// up to 16 bytes at a time, wherever their offsets prove the alignment.
#pragma once

#include <vector>

#include "backends/cuda/loops/value.h"

namespace keel::cuda {

struct Access {
  Value offset;   // an I32, in elements
  Operand guard;  // a predicate, or empty
};

// One register of register_type(dtype) for each access; 0 where its guard is false.
Operands write_loads(PtxWriter& ptx, DType dtype, const Operand& pointer, const std::vector<Access>& accesses);

// The accesses are unguarded. Those with equal offsets have equal values.
void write_stores(PtxWriter& ptx, DType dtype, const Operand& pointer, const std::vector<Access>& accesses,
                  const Operands& values);

// A value of register_type(dtype) after being stored as `dtype` and loaded again.
Operand write_round_trip(PtxWriter& ptx, DType dtype, const Operand& value);

}  // namespace keel::cuda
