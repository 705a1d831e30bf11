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

// Attention's scores under its bias, which broadcasts to them and may be absent.
Value biased_scores(Value scores, Value bias);
// Values [batch, head, depth, key], with zeros for the keys that a bias [batch, head, query, key] masks for every
// query. Padding and the unused tail of a cache may hold anything.
Value visible_values(Value values, Value bias);
// Whether scores or a bias are -infinity all along an axis, which stays with size 1.
Value is_all_masked(Value x, int axis);

// For the composites and the products. The last step of Attention and of the other products is a MatMul or a Conv.
Value decompose(const Op& op, const Values& inputs, const Type& type);

}  // namespace keel
