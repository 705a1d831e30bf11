// A slow, plain evaluator of the IR: the constant folder, and the oracle for everything that is faster.
#pragma once

#include <vector>

#include "ir/graph.h"

namespace keel::reference {

using Tensors = std::vector<Tensor>;

// An op with one result and no effect, but no op::Composite. An absent operand is a default-constructed Tensor.
Tensor evaluate(const Op& op, const Tensors& inputs, const Type& type, SymbolValues symbols);

// `symbols` has a place for every symbol, and holds those that the inputs' shapes define.
Tensors evaluate(const Graph& graph, const Tensors& inputs, std::vector<int64_t>& symbols);

// `types` are those of its results.
Tensors evaluate_loop(const op::Loop& loop, Tensors inputs, const std::vector<Type>& types,
                      std::vector<int64_t>& symbols);

// The elements of x at offset + i * strides[0] + j * strides[1] + ..., which all lie within it.
Tensor strided_copy(const Tensor& x, const std::vector<int64_t>& shape, const std::vector<int64_t>& strides,
                    int64_t offset);
// Into a tensor of x's type and that shape.
void strided_copy(const Tensor& x, const std::vector<int64_t>& strides, int64_t offset, const Tensor& result);

// For a value that is_constant().
Tensor evaluate_constant(Ref value);
// Whether it is a constant without a NaN or an infinity.
bool is_finite_constant(Ref value);

}  // namespace keel::reference
