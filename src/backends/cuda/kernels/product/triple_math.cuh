// The tiled kernel's arithmetic at float32 precision, from three products in tf32.
#pragma once

#include "backends/cuda/kernels/product/mma_math.cuh"

namespace keel::cuda::product {

// Splitting an infinity gives NaN. So a tile with a sum that is not finite is computed again, slowly, with FMA.
template <int kRows, int kColumns, int kWarpsDown, int kWarpsAcross>
class TripleMath : public MmaMath<F32, kRows, kColumns, kWarpsDown, kWarpsAcross, false> {
  using Base = MmaMath<F32, kRows, kColumns, kWarpsDown, kWarpsAcross, false>;
  using Base::kAcross, Base::kDown, Base::sums_;

 public:
  KEEL_DEVICE void multiply(const char* a, const char* b, const Output& /*output*/) {
    if (is_repeating_) return multiply_plainly(a, b);
#pragma unroll 2
    for (int piece = 0; piece < 8; piece += 2) {
      uint32_t whole[4];
      SplitFragment columns[kAcross];
#pragma unroll
      for (int j = 0; j < kAcross; ++j) {
        this->read_weights(b, j, piece, whole);
        columns[j].assign(whole);
      }
#pragma unroll
      for (int i = 0; i < kDown; ++i) {
        SplitFragment rows;
        this->read_input(a, i, piece, whole);
        rows.assign(whole);
#pragma unroll
        for (int j = 0; j < kAcross; ++j) multiply_add_triple(sums_[i] + 2 * j, rows, columns[j]);
      }
    }
  }

  KEEL_DEVICE bool must_repeat() {
    if (is_repeating_) return false;
    float zero = 0;
    for_each_sum([&](float& sum, int, int) { zero = fmaf(sum, 0, zero); });
    is_repeating_ = __syncthreads_or(zero != 0);
    if (is_repeating_) for_each_sum([](float& sum, int, int) { sum = 0; });
    return is_repeating_;
  }

 private:
  // Calls `visit(sum, row, column)`; both count from the lane's first sum and are multiples of 8, but for a column's 1.
  template <class Visit>
  KEEL_DEVICE void for_each_sum(const Visit& visit) {
#pragma unroll
    for (int i = 0; i < kDown; ++i) {
#pragma unroll
      for (int j = 0; j < 8 * kAcross; ++j) visit(sums_[i][j / 4][j % 4], 16 * i + j % 4 / 2 * 8, j / 4 * 8 + j % 2);
    }
  }

  KEEL_DEVICE void multiply_plainly(const char* a, const char* b) {
#pragma unroll 1
    for (int byte = 0; byte < kBlockBytes; byte += sizeof(float)) {
      const auto read = [byte](const char* block, int row, int below) {
        return *reinterpret_cast<const float*>(block + swizzled(row, byte / 16) + byte % 16 + below * kBlockBytes);
      };
      for_each_sum([&](float& sum, int row, int column) {
        sum = fmaf(read(a, this->row_ + Base::lane() / 4, row),
                   read(b, this->column_ + Base::lane() % 4 * 2 + column % 2, column / 2 * 2), sum);
      });
    }
  }

  bool is_repeating_ = false;
};

}  // namespace keel::cuda::product
