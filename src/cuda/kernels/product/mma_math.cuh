// The tiled kernel's arithmetic on mma.sync. Float32 operands are rounded to tf32.
#pragma once

#include "cuda/kernels/product/tiled.cuh"
#include "cuda/kernels/product/warp_mma.cuh"

namespace keel::cuda::product {

template <class T, int kRows, int kColumns, int kWarpsDown, int kWarpsAcross, bool kTuring>
class MmaMath {
 public:
  static constexpr int kThreads = 32 * kWarpsDown * kWarpsAcross;

  KEEL_DEVICE void multiply(const char* a, const char* b) {
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int piece = 0; piece < 8; piece += 2) {
      uint32_t columns[kAcross][4];
#pragma unroll
      for (int j = 0; j < kAcross; ++j) {
        read(b + swizzled(column_ + lane / 16 * 8 + lane % 8, piece + lane / 8 % 2), j, columns[j]);
      }
#pragma unroll
      for (int i = 0; i < kDown; ++i) {
        uint32_t rows[4];
        read(a + swizzled(row_ + lane % 16, piece + lane / 16), i, rows);
#pragma unroll
        for (int j = 0; j < kAcross; ++j) multiply_add_wide<T, kTuring>(sums_[i] + 2 * j, rows, columns[j]);
      }
    }
  }

  KEEL_DEVICE void store(const SumTile<kColumns>& tile) const {
#pragma unroll
    for (int i = 0; i < kDown; ++i) {
#pragma unroll
      for (int j = 0; j < 2 * kAcross; ++j) tile.put_fragment(row_ + 16 * i, column_ + 8 * j, sums_[i][j]);
    }
  }

 private:
  static constexpr int kDown = kRows / kWarpsDown / 16;
  static constexpr int kAcross = kColumns / kWarpsAcross / 16;

  KEEL_DEVICE static void read(const char* row, int index, uint32_t (&fragment)[4]) {
    load_matrices(row + index * 16 * kBlockBytes, fragment);
    if constexpr (sizeof(T) == 4) {
#pragma unroll
      for (uint32_t& word : fragment) asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(word) : "f"(__uint_as_float(word)));
    }
  }

  int row_ = threadIdx.x / 32 / kWarpsAcross * kDown * 16;
  int column_ = threadIdx.x / 32 % kWarpsAcross * kAcross * 16;
  float sums_[kDown][2 * kAcross][4] = {};
};

}  // namespace keel::cuda::product

#define KEEL_DEFINE_MMA_PRODUCT(family, turing, Copy, type, rows, columns, down, across)                  \
  extern "C" __global__ void __launch_bounds__(32 * down * across, turing ? 1 : 2)                        \
      family##_##type##_##rows##x##columns(TiledParams params) {                                          \
    tiled_product<type, rows, columns, MmaMath<type, rows, columns, down, across, turing>, Copy>(params); \
  }
