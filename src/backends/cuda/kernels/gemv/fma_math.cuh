// The GEMV kernel's arithmetic in float32 FMA.
#pragma once

#include "backends/cuda/kernels/gemv/weights.cuh"

namespace keel::cuda::gemv {

template <class F>
class FmaMath {
  using T = typename F::T;
  using Vector = Pack<T, F::kVector>;

 public:
  using Format = F;
  static constexpr bool kInterleaves = false;

  KEEL_DEVICE FmaMath(const Params& p, const char* x, int rows) : x_(x), rows_(rows) {}

  KEEL_DEVICE void add_step(const Params& p, const Piece<F> (&pieces)[2], int step, int block) {
    float weights[2][F::kPiece];
    unpack(p.storage, pieces[0], block, weights[0]);
    unpack(p.storage, pieces[1], block, weights[1]);
#pragma unroll
    for (int row = 0; row < kFmaRows; ++row) {
      if (row >= rows_) break;
#pragma unroll
      for (int vector = 0; vector < F::kVectors; ++vector) {
        const Vector x = reinterpret_cast<const Vector*>(x_ + row * p.x_pitch)[(step * F::kVectors + vector) * 4];
#pragma unroll
        for (int i = 0; i < 2 * F::kVector; ++i)
          sums_[row][i % 2] = fmaf(x[i / 2], weights[i % 2][vector * F::kVector + i / 2], sums_[row][i % 2]);
      }
    }
  }

  // As MmaMath's.
  KEEL_DEVICE void flush(float* slot, bool is_first) {
#pragma unroll
    for (int row = 0; row < kFmaRows; ++row) {
      if (row >= rows_) break;
      // Even lanes gather the upper half's sum, and odd ones the lower's.
      const bool is_lower = threadIdx.x % 2 != 0;
      float total = (is_lower ? sums_[row][1] : sums_[row][0]) +
                    __shfl_xor_sync(~0U, is_lower ? sums_[row][0] : sums_[row][1], 1);
      total += __shfl_xor_sync(~0U, total, 2);
      float& sum = slot[row * kTileRows + (is_lower ? 8 : 0) + threadIdx.x % 32 / 4];
      if (threadIdx.x % 4 < 2) sum = total + (is_first ? 0 : sum);
      sums_[row][0] = sums_[row][1] = 0;
    }
  }

 private:
  static KEEL_DEVICE void unpack(const Storage& storage, const Piece<F>& piece, int block, float* weights) {
    if constexpr (F::kBits == 0) {
#pragma unroll
      for (int i = 0; i < F::kPiece; ++i)
        weights[i] = from_bits<T>(sizeof(T) == 4 ? piece.words[i] : piece.words[i / 2] >> (i % 2 * 16));
    } else {
      constexpr int kFields = 32 / F::kBits;
      const float scale = from_bits<T>(piece.parameters.scale);
      const float zero_point = piece.parameters.real_zero_point(storage, F::kBits, block);
#pragma unroll
      for (int i = 0; i < F::kPiece; ++i)
        weights[i] = (field_of(piece.words[i / kFields], F::kBits, i % kFields) - zero_point) * scale;
    }
  }

  const char* x_;
  int rows_;
  float sums_[kFmaRows][2] = {};
};

}  // namespace keel::cuda::gemv
