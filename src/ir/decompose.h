// Each composite and product in terms of simpler ops. This is their definition, the reference evaluator's way to
// compute them, and the fallback where a target has no kernel.
#pragma once

#include "ir/builder.h"

namespace keel {

Value activate(const Activation& activation, Value x);

// Between reals and the elements of a grid.
Value onto_grid(Value x, const Grid& grid);
Value off_grid(Value x, const Grid& grid);

// The unsigned fields of `bits` bits in the bytes along the last axis, lowest first.
Value bit_fields(Value bytes, int64_t bits);

// For the composites and the products. The last step of Attention and of the other products is a MatMul or a Conv.
Value decompose(const Op& op, const Values& inputs, const Type& type);

}  // namespace keel
