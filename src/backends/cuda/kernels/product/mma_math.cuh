// The tiled kernel's arithmetic on mma.sync. Float32 operands are rounded to tf32.
#pragma once

#include "backends/cuda/kernels/product/tiled.cuh"
#include "backends/cuda/kernels/product/warp_mma.cuh"

namespace keel::cuda::product {

template <int kCount>
struct AsyncCopy {
  static constexpr int kStages = kAsyncStages;

  KEEL_DEVICE static void start(int /*index*/, const void* from, bool valid, char* to) { copy_async(from, valid, to); }
  KEEL_DEVICE static void land(int /*index*/, char* /*to*/) {}
  KEEL_DEVICE static void commit() { cute::cp_async_fence(); }
  KEEL_DEVICE static void wait() { cute::cp_async_wait<kStages - 2>(); }
};

template <class T, int kRows, int kColumns, int kWarpsDown, int kWarpsAcross, bool kTuring>
class MmaMath {
 public:
  static constexpr int kThreads = 32 * kWarpsDown * kWarpsAcross;

  KEEL_DEVICE void multiply(const char* a, const char* b, const Output& output) {
    if constexpr (sizeof(T) == 1) {
      if (!output.quantisation.signed_input) return multiply_as<uint8_t>(a, b);
    }
    multiply_as<T>(a, b);
  }

  KEEL_DEVICE static bool must_repeat() { return false; }

  KEEL_DEVICE void store(const SumTile<kColumns>& tile) const {
#pragma unroll
    for (int i = 0; i < kDown; ++i) {
#pragma unroll
      for (int j = 0; j < 2 * kAcross; ++j) tile.put_fragment(row_ + 16 * i, column_ + 8 * j, sums_[i][j]);
    }
  }

 protected:
  static constexpr int kDown = kRows / kWarpsDown / 16;
  static constexpr int kAcross = kColumns / kWarpsAcross / 16;

  // The index-th 16 of this warp's rows of a or b, over the 32 bytes of k from `piece`.
  KEEL_DEVICE void read_input(const char* a, int index, int piece, uint32_t (&fragment)[4]) const {
    load_matrices(a + swizzled(row_ + lane() % 16, piece + lane() / 16) + index * 16 * kBlockBytes, fragment);
  }

  KEEL_DEVICE void read_weights(const char* b, int index, int piece, uint32_t (&fragment)[4]) const {
    const int row = column_ + lane() / 16 * 8 + lane() % 8;
    load_matrices(b + swizzled(row, piece + lane() / 8 % 2) + index * 16 * kBlockBytes, fragment);
  }

  KEEL_DEVICE static int lane() { return threadIdx.x % 32; }

  int row_ = threadIdx.x / 32 / kWarpsAcross * kDown * 16;
  int column_ = threadIdx.x / 32 % kWarpsAcross * kAcross * 16;
  Sum<T> sums_[kDown][2 * kAcross][4] = {};

 private:
  template <class Input>
  KEEL_DEVICE void multiply_as(const char* a, const char* b) {
#pragma unroll
    for (int piece = 0; piece < 8; piece += 2) {
      uint32_t columns[kAcross][4];
#pragma unroll
      for (int j = 0; j < kAcross; ++j) {
        read_weights(b, j, piece, columns[j]);
        if constexpr (sizeof(T) == 4) round_to_tf32(columns[j]);
      }
#pragma unroll
      for (int i = 0; i < kDown; ++i) {
        uint32_t rows[4];
        read_input(a, i, piece, rows);
        if constexpr (sizeof(T) == 4) round_to_tf32(rows);
#pragma unroll
        for (int j = 0; j < kAcross; ++j) multiply_add_wide<Input, kTuring>(sums_[i] + 2 * j, rows, columns[j]);
      }
    }
  }
};

}  // namespace keel::cuda::product

#define KEEL_DEFINE_MMA_PRODUCT(family, turing, Copy, type, rows, columns, down, across)                  \
  extern "C" __global__ void __launch_bounds__(32 * down * across, turing ? 1 : 2)                        \
      family##_##type##_##rows##x##columns(TiledParams params) {                                          \
    tiled_product<type, rows, columns, MmaMath<type, rows, columns, down, across, turing>, Copy>(params); \
  }
