// GEMM in float64 and in integers. A thread sums 4 x 4 outputs from shared memory, while its part of the next slice of
// k arrives in registers.
#include <cstdint>

#include "backends/cuda/kernels/launch_order.cuh"
#include "backends/cuda/kernels/plain_matmul.h"

namespace keel::cuda {
namespace {

constexpr int kDepth = 16;
constexpr int kOwn = 4;
constexpr int kAcross = kPlainTile / kOwn;
constexpr int kRowsAtOnce = kPlainThreads / kDepth;

// A thread's elements of one slice of a tile's rows. Rows past the end repeat the last.
template <class T>
struct Slice {
  T elements[kPlainTile / kRowsAtOnce];

  __device__ __forceinline__ void load(const T* matrix, unsigned rows, unsigned k, unsigned row, unsigned start) {
    const unsigned column = start + threadIdx.x % kDepth;
#pragma unroll
    for (int i = 0; i < kPlainTile / kRowsAtOnce; ++i)
      elements[i] = column < k ? matrix[min(row + i * kRowsAtOnce + threadIdx.x / kDepth, rows - 1) * k + column] : 0;
  }

  __device__ __forceinline__ void store(T (&tile)[kPlainTile][kDepth + 1]) const {
#pragma unroll
    for (int i = 0; i < kPlainTile / kRowsAtOnce; ++i)
      tile[i * kRowsAtOnce + threadIdx.x / kDepth][threadIdx.x % kDepth] = elements[i];
  }
};

template <class T>
__device__ __forceinline__ void multiply(const PlainMatMulParams& p) {
  __shared__ T a_tile[kPlainTile][kDepth + 1], b_tile[kPlainTile][kDepth + 1];
  const unsigned tile_columns = (p.n + kPlainTile - 1) / kPlainTile;
  const unsigned tile_rows = (p.m + kPlainTile - 1) / kPlainTile;
  const unsigned batch = blockIdx.x / tile_columns / tile_rows;
  const unsigned row = blockIdx.x / tile_columns % tile_rows * kPlainTile;
  const unsigned column = blockIdx.x % tile_columns * kPlainTile;
  const T* const a = static_cast<const T*>(p.a) + batch * p.m * p.k;
  const T* const b = static_cast<const T*>(p.b) + batch * p.n * p.k;
  const unsigned down = threadIdx.x / kAcross;
  const unsigned across = threadIdx.x % kAcross;

  begin_kernel();
  Slice<T> next_a, next_b;
  next_a.load(a, p.m, p.k, row, 0);
  next_b.load(b, p.n, p.k, column, 0);
  T sums[kOwn][kOwn] = {};
  for (unsigned start = 0; start < p.k; start += kDepth) {
    next_a.store(a_tile);
    next_b.store(b_tile);
    __syncthreads();
    next_a.load(a, p.m, p.k, row, start + kDepth);
    next_b.load(b, p.n, p.k, column, start + kDepth);
#pragma unroll
    for (int step = 0; step < kDepth; ++step) {
#pragma unroll
      for (int i = 0; i < kOwn; ++i) {
#pragma unroll
        for (int j = 0; j < kOwn; ++j)
          sums[i][j] += a_tile[i * kAcross + down][step] * b_tile[j * kAcross + across][step];
      }
    }
    __syncthreads();
  }
#pragma unroll
  for (int i = 0; i < kOwn; ++i) {
#pragma unroll
    for (int j = 0; j < kOwn; ++j) {
      const unsigned m = row + i * kAcross + down;
      const unsigned n = column + j * kAcross + across;
      if (m < p.m && n < p.n) static_cast<T*>(p.y)[(batch * p.m + m) * p.n + n] = sums[i][j];
    }
  }
}

}  // namespace

#define KEEL_TYPED(name, T)                                                                              \
  extern "C" __global__ void __launch_bounds__(kPlainThreads) plain_matmul_##name(PlainMatMulParams p) { \
    multiply<T>(p);                                                                                      \
  }
KEEL_TYPED(F64, double)
// Unsigned, so that sums wrap.
KEEL_TYPED(I32, uint32_t)
KEEL_TYPED(I64, uint64_t)

}  // namespace keel::cuda
