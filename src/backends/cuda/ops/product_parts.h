// What the tiled GEMM kernels need when they split k into parts.
#pragma once

#include "backends/cuda/device/stream.h"
#include "backends/cuda/kernels/product/params.h"
#include "base/checked.h"

namespace keel::cuda::product {

// Without the address. `rows` are those of all groups.
inline Partials partials_of(int64_t rows, int64_t n) {
  return {.part_stride = rows * round_up(n, 4), .row_stride = static_cast<int>(round_up(n, 4))};
}

// Adds up the partial sums that a launch with `params` has left, if it had several parts.
inline void gather_parts(CudaStream& stream, const Function& gather, const TiledParams& params, int64_t groups,
                         int64_t parts) {
  if (parts == 1) return;
  const TileGrid grid{make_divisor(ceil_div(params.output.m, kGatherRows)),
                      make_divisor(ceil_div(params.output.n, kGatherColumns))};
  stream.launch(gather, {.blocks = {groups * grid.rows.value * grid.columns.value}, .threads = {kGatherThreads}},
                GatherParams{static_cast<int>(parts), grid, params.partials, params.output});
}

}  // namespace keel::cuda::product
