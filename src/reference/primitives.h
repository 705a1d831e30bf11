// The primitives on host tensors that are in memory. `result` has its final type and shape, and is filled in.
#pragma once

#include "reference/evaluate.h"

namespace keel::reference {

using Sizes = std::vector<int64_t>;

// A shape seen as [outer, length, inner] around one axis.
struct AroundAxis {
  AroundAxis(const Sizes& shape, int axis);

  int64_t outer, length, inner;
};

// movement.cpp
Tensor view(const Op& op, const Tensor& x, const Sizes& shape, SymbolValues symbols);
Tensor broadcast(const Tensor& x, const Sizes& shape);
void pad(int axis, int64_t before, const Tensor& x, const Tensor& fill, const Tensor& result);
void concat(int axis, const Tensors& parts, const Tensor& result);
void gather(int axis, const Tensor& x, const Tensor& positions, const Tensor& result);

// arithmetic.cpp; the results have register types
Tensor map(MapOp op, Tensors operands, const Sizes& shape);
Tensor reduce(const op::Reduce& reduce, const Tensor& x, const Sizes& shape);
Tensor cumulative_sum(const Tensor& x);
Tensor scatter(const op::Scatter& scatter, const Tensor& data, const Tensor& rows, const Tensor& updates);
// The sums alone, in float64.
Tensor matmul(const Tensors& inputs, const Sizes& shape);

// multiply.cpp: sums[m, n] from a[m, k] and b[n, k]
void multiply(const double* a, const double* b, int64_t m, int64_t n, int64_t k, double* sums);

// selection.cpp
void check_index(int64_t size, const Tensor& indices, const Tensor& result);
void sort(bool descending, const Tensor& keys, const Tensor& result);
Tensors non_zero(const Tensor& mask);
void non_max_suppression(int64_t limit, const Tensors& inputs, const Tensor& result);

}  // namespace keel::reference
