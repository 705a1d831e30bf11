// The epilogue for any output size. Sums pass through shared memory as float32, so that each thread ends up with four
// neighbouring columns and the accesses to global memory coalesce.
#pragma once

#include <algorithm>

#include "cuda/kernels/product/activation.cuh"
#include "cuda/kernels/product/elements.cuh"

namespace keel::cuda::product {

// A tile of sums in shared memory, swizzled against bank conflicts.
template <int kColumns>
struct SumTile {
  char* memory;

  KEEL_DEVICE float* at(int row, int column) const {
    return reinterpret_cast<float*>(memory) + row * kColumns + (column ^ (((row & 3) << 3) & (kColumns - 1)));
  }

  KEEL_DEVICE float4 quad(int row, int column) const { return *reinterpret_cast<const float4*>(at(row, column)); }

  // Stores a warp's 16 x 8 tensor-core accumulator.
  KEEL_DEVICE void put_fragment(int row, int column, const float* sums) const {
    const int lane = threadIdx.x % 32;
    *reinterpret_cast<float2*>(at(row + lane / 4, column + lane % 4 * 2)) = {sums[0], sums[1]};
    *reinterpret_cast<float2*>(at(row + lane / 4 + 8, column + lane % 4 * 2)) = {sums[2], sums[3]};
  }
};

// Reads the first `count` of four elements. They are aligned as a whole if `whole`.
template <class T>
KEEL_DEVICE Quad<T> load_quad(const T* from, int count, bool whole) {
  if (whole) return *reinterpret_cast<const Quad<T>*>(from);
  float values[4];
#pragma unroll
  for (int i = 0; i < 4; ++i) values[i] = i < count ? static_cast<float>(from[i]) : 0;
  return narrow<T>(values);
}

template <class T>
KEEL_DEVICE void store_quad(T* to, const float* values, int count, bool whole) {
  if (whole) {
    *reinterpret_cast<Quad<T>*>(to) = narrow<T>(values);
    return;
  }
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if (i < count) to[i] = static_cast<T>(values[i]);
  }
}

// Finishes rows [begin, end) of a tile, with the block's first kThreads threads and kBatch rows a thread at a time.
// Construction starts the first loads, so it should come well before finish().
template <class T, int kColumns, int kThreads, int kBatch>
class Epilogue {
 public:
  KEEL_DEVICE Epilogue(const Output& output, const Tile& tile, int begin, int end)
      : output_(output),
        column_(threadIdx.x % kQuads * 4),
        row_(begin + threadIdx.x / kQuads),
        count_(output.n - tile.column - column_),
        end_(count_ > 0 ? min(end, output.m - tile.row) : 0),
        origin_(tile.group * output.group_stride + tile.row * output.row_stride + tile.column + column_) {
    if (output.bias != nullptr && count_ > 0) {
      bias_ = load_quad(output.bias + tile.group * output.bias_group_stride + tile.column + column_, count_, whole());
    }
    fetch_residual(row_);
  }

  // `sums(row, column)` gives four sums; both count from the tile's corner.
  template <class Sums>
  KEEL_DEVICE void finish(const Sums& sums) {
#pragma unroll 1
    for (int row = row_; row < end_; row += kBatch * kStep) {
      float values[4 * kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const float4 sum = sums(min(row + i * kStep, end_ - 1), column_);
        const float4 residual = widen<T>(residual_[i]);
        values[4 * i] = fmaf(sum.x, output_.scale, bias_.x) + residual.x;
        values[4 * i + 1] = fmaf(sum.y, output_.scale, bias_.y) + residual.y;
        values[4 * i + 2] = fmaf(sum.z, output_.scale, bias_.z) + residual.z;
        values[4 * i + 3] = fmaf(sum.w, output_.scale, bias_.w) + residual.w;
      }
      fetch_residual(row + kBatch * kStep);
      activate<T>(output_.activation, values);
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (row + i * kStep >= end_) break;
        store_quad(static_cast<T*>(output_.y) + offset(row + i * kStep), values + 4 * i, count_, whole());
      }
    }
  }

 private:
  static constexpr int kQuads = kColumns / 4;
  static constexpr int kStep = kThreads / kQuads;

  KEEL_DEVICE bool whole() const { return output_.n % 4 == 0; }
  KEEL_DEVICE int64_t offset(int row) const { return origin_ + row * output_.row_stride; }

  KEEL_DEVICE void fetch_residual(int row) {
    if (output_.residual == nullptr) return;
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (row + i * kStep >= end_) break;
      residual_[i] = load_quad(static_cast<const T*>(output_.residual) + offset(row + i * kStep), count_, whole());
    }
  }

  const Output& output_;
  int column_, row_, count_, end_;
  int64_t origin_;
  float4 bias_ = {};
  Quad<T> residual_[kBatch] = {};
};

// At most four rows at a time, which bounds the registers and the size of the code.
template <class T, int kRows, int kColumns, int kThreads>
using TileEpilogue = Epilogue<T, kColumns, kThreads, std::min(4, kRows* kColumns / 4 / kThreads)>;

}  // namespace keel::cuda::product
