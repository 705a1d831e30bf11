// Divides a GEMV among blocks, warps and shared memory; kernels/gemv/params.h has the terms.
#pragma once

#include <cstdint>

#include "backends/cuda/device/launch_shape.h"
#include "backends/cuda/kernels/gemv/params.h"

namespace keel::cuda::gemv {

// What a compiled kernel has fixed.
struct Variant {
  int64_t element_bytes = 0;
  int64_t segment = 0;    // in weights
  int64_t most_rows = 0;  // of a block
};

struct Room {
  int64_t blocks = 0;        // that are to run at once
  int64_t shared_bytes = 0;  // of one
};

// Completes `params`, which has its sizes, `pieces` and `gated`, for a norm with that many vectors of parameters.
LaunchShape divide_work(Params& params, const Variant& variant, int64_t norm_vectors, const Room& room);

}  // namespace keel::cuda::gemv
