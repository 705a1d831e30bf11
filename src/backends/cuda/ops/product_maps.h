// The tensor maps through which Hopper's TMA unit reads and writes a problem's operands.
#pragma once

#include "backends/cuda/ops/product_problem.h"

namespace keel::cuda::product {

// Whether a map can describe a and b (by rows, or in patches), or y and the residual.
bool maps_inputs(const Problem& problem);
bool maps_patches(const Problem& problem);
bool maps_output(const Problem& problem);

// Each transfer moves `rows` rows of one block of k, or 16 rows of `columns` results. Float32 is rounded to tf32.
void map_input(TensorMap& map, const Problem& problem, void* address, int rows);
void map_weights(TensorMap& map, const Problem& problem, void* address, int rows);
void map_output(TensorMap& map, const Problem& problem, void* address, int columns);
void map_enlarged(TensorMap& map, const Problem& problem, void* address, int columns);

// The same in patches: one slab, or two lines of a patch.
void map_slabs(TensorMap& map, const Problem& problem, void* address);
void map_output_patches(TensorMap& map, const Problem& problem, void* address, int columns);

// A dimension after the first, which is dense.
struct Dimension {
  int64_t size, stride;
};

// Any tensor of up to five dimensions, in boxes of `columns` x `rows`; the columns take 64 or 128 bytes.
void map_tensor(TensorMap& map, DType dtype, void* address, int64_t dense, std::initializer_list<Dimension> others,
                int columns, int rows);

}  // namespace keel::cuda::product
