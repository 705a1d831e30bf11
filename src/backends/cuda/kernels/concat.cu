// Concatenation. A thread finds the part that its column comes from once, and copies several rows.
#include "backends/cuda/kernels/concat.h"
#include "backends/cuda/kernels/launch_order.cuh"

namespace keel::cuda {
namespace {

template <class Unit>
__device__ __forceinline__ void join(const ConcatParams& p) {
  const uint32_t thread = blockIdx.x * kConcatThreads + threadIdx.x;
  const uint32_t span = p.starts[p.count] - p.starts[0];
  const uint32_t column = p.starts[0] + thread % span;
  const uint32_t first = thread / span * kConcatRows;
  uint32_t part = 0;
  for (uint32_t end = p.count; end - part > 1;) {
    const uint32_t middle = (part + end) / 2;
    (p.starts[middle] <= column ? part : end) = middle;
  }
  const uint32_t width = p.starts[part + 1] - p.starts[part];
  const Unit* const from = static_cast<const Unit*>(p.parts[part]) + (column - p.starts[part]);
  begin_kernel();
  Unit units[kConcatRows];
#pragma unroll
  for (uint32_t i = 0; i < kConcatRows; ++i) {
    if (first + i < p.rows) units[i] = from[(first + i) * width];
  }
#pragma unroll
  for (uint32_t i = 0; i < kConcatRows; ++i) {
    if (first + i < p.rows) static_cast<Unit*>(p.y)[(first + i) * p.columns + column] = units[i];
  }
}

}  // namespace

#define KEEL_CONCAT(bytes, Unit) \
  extern "C" __global__ void __launch_bounds__(kConcatThreads) concat_##bytes(ConcatParams p) { join<Unit>(p); }
KEEL_CONCAT(1, uint8_t)
KEEL_CONCAT(2, uint16_t)
KEEL_CONCAT(4, uint32_t)
KEEL_CONCAT(8, uint64_t)
KEEL_CONCAT(16, uint4)

}  // namespace keel::cuda
