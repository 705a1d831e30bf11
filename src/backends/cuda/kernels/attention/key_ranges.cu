// Finds, for each row of an attention bias, which keys it leaves alone and which it masks. A warp takes one row.
#include "backends/cuda/kernels/attention/rows.cuh"

namespace keel::cuda::attention {

// Adding this much leaves a weight of exactly 0 beside any key that is not masked.
constexpr float kMasked = -1e30F;

extern "C" __global__ void __launch_bounds__(32 * kRangeWarps) find_key_ranges(const Params params, int rows) {
  const int row = blockIdx.x * kRangeWarps + threadIdx.x / 32;
  begin_kernel();
  if (row >= rows) return;
  const float* bias = static_cast<const float*>(params.bias.data) + row / params.queries * params.bias.batch_stride +
                      row % params.queries * params.bias.row_stride;
  KeyRange range{params.keys, params.keys, 0};
#pragma unroll 8
  for (int key = threadIdx.x % 32; key < params.keys; key += 32) {
    if (bias[key] != 0) range.plain = min(range.plain, key);
    if (!(bias[key] <= kMasked)) range = {min(range.first, key), range.plain, key + 1};
  }
  range = over_warp(range);
  if (range.end == 0) range = {0, range.plain, params.keys};  // if every key is masked, all of them count
  if (threadIdx.x % 32 == 0) params.ranges[row] = range;
}

}  // namespace keel::cuda::attention
