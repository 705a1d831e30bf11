// Between floats and quantised values.
#pragma once

#include "onnx/import/node_context.h"

namespace keel::onnx {

// `scale` and `zero_point` broadcast against x; the zero point may be absent.
struct Quantisation {
  Value scale;
  Value zero_point;
};

// The inputs at `index` and `index + 1`, which apply to a whole tensor or along its last axis.
Quantisation quantisation_at(NodeContext& node, size_t index);

// x - zero_point, in int32 for integers and float32 for the rest.
Value centred(Value x, Value zero_point);

Value dequantise(Value x, const Quantisation& quantisation);

// Rounds ties to even, and saturates.
Value quantise(Value x, const Quantisation& quantisation, DType to, bool saturates = true);

// To uint8, over x's own range and 0. Returns the values, the scale and the zero point.
Values quantise_dynamically(Value x);

// (a - a_zero_point) times (b - b_zero_point) in int32, as numpy.matmul. A vector has one zero point for each row of a,
// or column of b.
Value integer_product(Value a, Value a_zero_point, Value b, Value b_zero_point);

// A vector as one element for each row of a matrix; anything else as it is.
Value by_row(Value parameter, Value matrix);

// U8 bytes as a matrix, each of whose rows holds `columns` fields of `bits` bits.
Value packed_rows(Value bytes, const Dim& rows, int64_t bits, const Dim& columns);
// Those fields, lowest first, as [rows, columns].
Value unpacked(Value bytes, const Dim& rows, int64_t bits, const Dim& columns);

// Each element along `axis` repeated `block` times, up to `size` in all.
Value repeated_in_blocks(Value x, int axis, int64_t block, const Dim& size);

}  // namespace keel::onnx
