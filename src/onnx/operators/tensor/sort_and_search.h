// Sorting, searching and scattering, as several families of operators need them.
#pragma once

#include "onnx/import/node_context.h"

namespace keel::onnx {

// The positions of the first `keep` elements of each row, once it is sorted. Ties keep their order.
Value sort_order(Value rows, bool descending, const Dim& keep);
// The same for a whole vector, ascending.
Value sort_order(Value vector);

// The flat positions of the true elements.
Value true_positions(NodeContext& node, Value mask);

// Of a vector.
Value running_sums(Value x);
// Of all elements, as a scalar.
Value reduce_all(ReduceOp op, Value x);

// `rows` rows of zeros, into which the rows of `updates` are written or combined. Positions outside are skipped.
Value scattered(const Dim& rows, Value positions, Value updates, std::optional<ReduceOp> combine = std::nullopt);

// For each element of x, the position of the last key that equals it, or the number of keys if none does. NaN equals
// NaN. The keys are a vector.
Value position_among(const Tensor& keys, Value x);

}  // namespace keel::onnx
