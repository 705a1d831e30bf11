// The tiled kernel's arithmetic in plain float32 or dp4a.
#pragma once

#include "backends/cuda/kernels/product/tiled.cuh"

namespace keel::cuda::product {

// The threads form a rectangle, and each takes the rows and columns at steps of its sides.
template <class T, int kRows, int kColumns, int kThreadsDown, int kThreadsAcross>
class FmaMath {
 public:
  static constexpr int kThreads = kThreadsDown * kThreadsAcross;

  KEEL_DEVICE void multiply(const char* a, const char* b, const Output& output) {
    if constexpr (sizeof(T) == 1) {
      if (output.quantisation.signed_input) return multiply_with(a, b, add_dot<true>);
      multiply_with(a, b, add_dot<false>);
    } else {
      multiply_with(a, b, [](float row, float column, float sum) { return fmaf(row, column, sum); });
    }
  }

  KEEL_DEVICE static bool must_repeat() { return false; }

  KEEL_DEVICE void store(const SumTile<kColumns>& tile) const {
#pragma unroll
    for (int i = 0; i < kDown; ++i) {
#pragma unroll
      for (int j = 0; j < kAcross; ++j) {
        *tile.at(row_ + kThreadsDown * i, column_ + kThreadsAcross * j) = float_bits(sums_[i][j]);
      }
    }
  }

 private:
  static constexpr int kDown = kRows / kThreadsDown;
  static constexpr int kAcross = kColumns / kThreadsAcross;
  // Four steps along k. Four bytes make one step.
  using Steps = std::conditional_t<sizeof(T) == 1, uint4, float4>;
  static constexpr int kStepBytes = sizeof(T) == 2 ? 8 : 16;

  template <bool kSigned>
  KEEL_DEVICE static uint32_t add_dot(uint32_t row, uint32_t column, uint32_t sum) {
    if constexpr (kSigned) {
      asm("dp4a.s32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(row), "r"(column));
    } else {
      asm("dp4a.u32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(row), "r"(column));
    }
    return sum;
  }

  template <class Add>
  KEEL_DEVICE void multiply_with(const char* a, const char* b, const Add& add) {
#pragma unroll 2
    for (int byte = 0; byte < kBlockBytes; byte += kStepBytes) {
      Steps columns[kAcross];
#pragma unroll
      for (int j = 0; j < kAcross; ++j) columns[j] = read(b, column_, j * kThreadsAcross, byte);
#pragma unroll
      for (int i = 0; i < kDown; ++i) {
        const Steps row = read(a, row_, i * kThreadsDown, byte);
#pragma unroll
        for (int j = 0; j < kAcross; ++j) {
          const Steps& column = columns[j];
          Sum<T>& sum = sums_[i][j];
          sum = add(row.w, column.w, add(row.z, column.z, add(row.y, column.y, add(row.x, column.x, sum))));
        }
      }
    }
  }

  // `below` is a multiple of 8.
  KEEL_DEVICE static Steps read(const char* block, int row, int below, int byte) {
    const char* steps = block + swizzled(row, byte / 16) + byte % 16 + below * kBlockBytes;
    if constexpr (sizeof(T) == 1) {
      return *reinterpret_cast<const uint4*>(steps);
    } else {
      return widen<T>(*reinterpret_cast<const Quad<T>*>(steps));
    }
  }

  // A warp covers 4 x 8 of the rectangle. A 16-byte read takes two passes instead of four if each lane shares its
  // address with one of the four lanes around it, which this order gives to both operands.
  int row_ = threadIdx.x / 32 / (kThreadsAcross / 8) * 4 + threadIdx.x % 32 / 16 * 2 + threadIdx.x % 2;
  int column_ = threadIdx.x / 32 % (kThreadsAcross / 8) * 8 + threadIdx.x % 16 / 2;
  Sum<T> sums_[kDown][kAcross] = {};
};

}  // namespace keel::cuda::product
