// Computes matmuls and norms of constants at load, as DeBERTa's projections of its position embeddings are. The builder
// folds only small ones, since a large matmul is worth a back end's own kernel.
#pragma once

#include "base/function_ref.h"
#include "ir/builder.h"

namespace keel::passes {

// Gives the matmul of the constants a[..., k] and b[n, k], in any floating-point type.
using ConstantMultiplier = FunctionRef<Tensor(const op::MatMul& matmul, Value a, Value b, const Shape& shape)>;

// Leaves the matmuls of more than `most_products` multiplications to the run.
Graph fold_constant_products(Graph graph, ConstantMultiplier multiply, double most_products);

// By the reference evaluator, for a back end that has no kernel on the host.
Graph fold_constant_products(Graph graph);

}  // namespace keel::passes
