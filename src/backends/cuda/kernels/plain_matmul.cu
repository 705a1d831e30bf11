// GEMM in float64 and in integers. A thread sums 4 x 4 outputs from shared memory, while its part of the next slice of
// k arrives in registers. From the mma tier on, float64 uses tensor cores, which read less of that memory.
#include <cstdint>
#include <type_traits>

#include "backends/cuda/kernels/launch_order.cuh"
#include "backends/cuda/kernels/plain_matmul.h"
#include "backends/cuda/kernels/tier.h"

namespace keel::cuda {
namespace {

constexpr int kDepth = 16;
constexpr int kOwn = 4;
constexpr int kAcross = kPlainTile / kOwn;
constexpr int kRowsAtOnce = kPlainThreads / kDepth;

template <class T>
struct FmaSums {
  using Tile = T[kPlainTile][kDepth + 1];

  T sums[kOwn][kOwn] = {};

  static __device__ unsigned row(int i) { return i * kAcross + threadIdx.x / kAcross; }
  static __device__ unsigned column(int j) { return j * kAcross + threadIdx.x % kAcross; }

  __device__ __forceinline__ void add(const Tile& a, const Tile& b) {
#pragma unroll
    for (int step = 0; step < kDepth; ++step) {
#pragma unroll
      for (int i = 0; i < kOwn; ++i) {
#pragma unroll
        for (int j = 0; j < kOwn; ++j) sums[i][j] += a[row(i)][step] * b[column(j)][step];
      }
    }
  }
};

#if KEEL_TIER >= KEEL_TIER_MMA
// Each of the two warps has 16 rows, as 2 x 4 fragments of 8 x 8.
struct Float64Sums {
  using Tile = double[kPlainTile][kDepth + 4];

  double sums[2][8] = {};

  static __device__ unsigned row(int i) { return threadIdx.x / 32 * 16 + i * 8 + threadIdx.x % 32 / 4; }
  static __device__ unsigned column(int j) { return j / 2 * 8 + threadIdx.x % 4 * 2 + j % 2; }

  __device__ __forceinline__ void add(const Tile& a, const Tile& b) {
#pragma unroll
    for (int step = 0; step < kDepth; step += 4) {
#pragma unroll
      for (int i = 0; i < 2; ++i) {
#pragma unroll
        for (int j = 0; j < 4; ++j) {
          asm volatile("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
                       : "+d"(sums[i][2 * j]), "+d"(sums[i][2 * j + 1])
                       : "d"(a[row(i)][step + threadIdx.x % 4]),
                         "d"(b[j * 8 + threadIdx.x % 32 / 4][step + threadIdx.x % 4]));
        }
      }
    }
  }
};
#else
using Float64Sums = FmaSums<double>;
#endif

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

  template <class Tile>
  __device__ __forceinline__ void store(Tile& tile) const {
#pragma unroll
    for (int i = 0; i < kPlainTile / kRowsAtOnce; ++i)
      tile[i * kRowsAtOnce + threadIdx.x / kDepth][threadIdx.x % kDepth] = elements[i];
  }
};

template <class T>
__device__ __forceinline__ void multiply(const PlainMatMulParams& p) {
  using Sums = std::conditional_t<std::is_same_v<T, double>, Float64Sums, FmaSums<T>>;
  __shared__ typename Sums::Tile a_tile, b_tile;
  const unsigned tile_columns = (p.n + kPlainTile - 1) / kPlainTile;
  const unsigned tile_rows = (p.m + kPlainTile - 1) / kPlainTile;
  const unsigned batch = blockIdx.x / tile_columns / tile_rows;
  const unsigned row = blockIdx.x / tile_columns % tile_rows * kPlainTile;
  const unsigned column = blockIdx.x % tile_columns * kPlainTile;
  const T* const a = static_cast<const T*>(p.a) + batch * p.m * p.k;
  const T* const b = static_cast<const T*>(p.b) + batch * p.n * p.k;

  begin_kernel();
  Slice<T> next_a, next_b;
  next_a.load(a, p.m, p.k, row, 0);
  next_b.load(b, p.n, p.k, column, 0);
  Sums own;
  for (unsigned start = 0; start < p.k; start += kDepth) {
    next_a.store(a_tile);
    next_b.store(b_tile);
    __syncthreads();
    next_a.load(a, p.m, p.k, row, start + kDepth);
    next_b.load(b, p.n, p.k, column, start + kDepth);
    own.add(a_tile, b_tile);
    __syncthreads();
  }
#pragma unroll
  for (int i = 0; i < std::extent_v<decltype(own.sums), 0>; ++i) {
#pragma unroll
    for (int j = 0; j < std::extent_v<decltype(own.sums), 1>; ++j) {
      const unsigned m = row + Sums::row(i);
      const unsigned n = column + Sums::column(j);
      if (m < p.m && n < p.n) static_cast<T*>(p.y)[(batch * p.m + m) * p.n + n] = own.sums[i][j];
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
