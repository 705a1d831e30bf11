// The tensor maps through which Hopper's TMA unit reads and writes a problem's operands.
#pragma once

#include "cuda/target/product_problem.h"

namespace keel::cuda::product {

// Whether a map can describe a and b, or y and the residual.
bool maps_inputs(const Problem& problem);
bool maps_output(const Problem& problem);

// Each transfer moves `rows` rows of one block of k, or 16 rows of `columns` results. Float32 is rounded to tf32.
void map_input(TensorMap& map, const Problem& problem, void* address, int rows);
void map_weights(TensorMap& map, const Problem& problem, void* address, int rows);
void map_output(TensorMap& map, const Problem& problem, void* address, int columns);

}  // namespace keel::cuda::product
