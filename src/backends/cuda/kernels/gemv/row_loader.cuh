// The loader of product/tiled.cuh for a kernel that brings in its weights another way.
#pragma once

#include "backends/cuda/kernels/gemv/params.h"
#include "backends/cuda/kernels/product/tiled.cuh"

namespace keel::cuda::gemv {

using product::kBlockBytes;
using product::swizzled;
using product::Tile;

// Copies the blocks of x. Rows outside the problem and the end of k read as zero.
template <class T, int kRows, template <int> class Copy>
class RowLoader {
  static constexpr int kStep = kUnpackThreads / 8;

 public:
  using Mover = Copy<kRows / kStep>;
  static constexpr int kDepth = kBlockBytes / sizeof(T);
  static constexpr int kInputBytes = kRows * kBlockBytes;
  static constexpr int kStageBytes = kInputBytes;

  KEEL_DEVICE RowLoader(const UnpackParams& p, const Tile& tile, int first_block)
      : p_(p), k_(first_block * kDepth + threadIdx.x % 8 * (kDepth / 8)) {
    const int row = tile.row + threadIdx.x / 8;
    row_ = static_cast<const T*>(p.a) + int64_t{row} * p.k;
    rows_left_ = p.output.m - row;
  }

  KEEL_DEVICE void start(char* stage) {
    const int rows = k_ < p_.k ? rows_left_ : 0;
#pragma unroll
    for (int i = 0; i < kRows / kStep; ++i)
      mover_.start(i, row_ + (i * kStep * p_.k + k_), i * kStep < rows, place(stage, i));
    k_ += kDepth;
  }

  KEEL_DEVICE void land(char* stage) const {
#pragma unroll
    for (int i = 0; i < kRows / kStep; ++i) mover_.land(i, place(stage, i));
  }

 private:
  KEEL_DEVICE static char* place(char* stage, int piece) {
    return stage + swizzled(threadIdx.x / 8, threadIdx.x % 8) + piece * kStep * kBlockBytes;
  }

  const UnpackParams& p_;
  int k_;
  const T* row_;
  int rows_left_;
  Mover mover_;
};

}  // namespace keel::cuda::gemv
