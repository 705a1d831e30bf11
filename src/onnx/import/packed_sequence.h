// Sequences whose length is not known while compiling. Such a sequence is two tensors: a vector with the elements of
// all its tensors, one after another, and a table with a row for each tensor (see ShapeColumn).
#pragma once

#include "onnx/import/item.h"

namespace keel::onnx {

// For a tensor of this shape.
std::vector<Dim> table_row(const Shape& shape);

std::vector<Type> empty_sequence_types(DType dtype);

// What two element shapes have in common.
std::optional<Shape> common_shape(std::optional<Shape> a, const std::optional<Shape>& b);

// These take a Sequence, or a Tuple that is not empty.
Form packed_form(const Item& sequence);
Item packed(const Item& sequence);

// The entries along x's first axis, as a sequence.
Item unstacked(Value x, bool is_text);

// One column of a Sequence's table, as a vector.
Value shape_column(const Item& sequence, int64_t column);

// A Sequence or a Tuple, empty or not.
Dim length_of(const Item& sequence);
Item concatenated(const Items& sequences);

}  // namespace keel::onnx
