// The epilogue for any output size. Sums pass through shared memory in 32 bits, so that each thread ends up with four
// neighbouring columns and the accesses to global memory coalesce.
#pragma once

#include <algorithm>

#include "backends/cuda/kernels/product/finish.cuh"
#include "backends/cuda/kernels/product/row_steps.cuh"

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
  template <class Sum>
  KEEL_DEVICE void put_fragment(int row, int column, const Sum* sums) const {
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      *reinterpret_cast<float2*>(at(row + lane / 4 + 8 * half, column + lane % 4 * 2)) = {
          float_bits(sums[2 * half]), float_bits(sums[2 * half + 1])};
    }
  }
};

// Finishes rows [begin, end) of a tile, with the block's first kThreads threads and kBatch rows a thread at a time.
// Construction starts the first loads, so it should come well before finish().
template <class T, int kColumns, int kThreads, int kBatch>
class Epilogue {
 public:
  KEEL_DEVICE Epilogue(const Output& output, const Tile& tile, int begin, int end)
      : output_(output),
        column_(threadIdx.x % kQuads * 4),
        row_(begin + threadIdx.x / kQuads),
        top_(tile.row),
        left_(tile.column),
        finish_{output, {output.n - tile.column - column_, output.n % 4 == 0}},
        end_(kHasRowSteps || has_columns() ? min(end, output.m - tile.row) : 0),
        origin_(tile.group * output.group_stride + tile.row * output.row_stride + tile.column + column_) {
    if (has_columns()) finish_.load_columns(tile.group * output.bias_group_stride + tile.column + column_);
    fetch_residual(row_);
    if constexpr (kHasRowSteps) find_row_scales();
  }

  // `sums(row, column)` gives four sums; both count from the tile's corner.
  template <class Sums>
  KEEL_DEVICE void finish(const Sums& sums) {
#pragma unroll 1
    for (int row = row_; row - row_in_warp() < end_; row += kBatch * kStep) {
      float values[4 * kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        float4 sum = is_idle() ? float4{} : sums(min(row + i * kStep, end_ - 1), column_);
        if constexpr (kHasRowSteps) sum = scaled(sum, row + i * kStep);
        finish_.combine(sum, residual_[i], values + 4 * i);
      }
      fetch_residual(row + kBatch * kStep);
      finish_.apply_activation(values);
      if constexpr (sizeof(T) > 1) {
        if (has_late_residual<T>(output_)) {
          load_residual(row);
#pragma unroll
          for (int i = 0; i < kBatch; ++i) {
            finish_.meet_late(residual_[i], values + 4 * i);
            residual_[i] = {};
          }
        }
      }
      if constexpr (kHasRowSteps) rotate_and_sum(row, values);
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (is_idle() || row + i * kStep >= end_) break;
        finish_.store(offset(row + i * kStep), values + 4 * i);
      }
    }
  }

 private:
  using Residual = typename Finish<T>::Residual;

  static constexpr int kQuads = kColumns / 4;
  static constexpr int kStep = kThreads / kQuads;
  static constexpr int kWarpRows = 32 / kQuads;  // that a warp finishes at once

  KEEL_DEVICE bool has_columns() const { return finish_.extent.count > 0; }

  // Row steps exchange values between lanes, so a warp then stays together, with its lanes past the output's edges.
  KEEL_DEVICE bool is_idle() const { return kHasRowSteps && !has_columns(); }
  KEEL_DEVICE static int row_in_warp() { return kHasRowSteps ? threadIdx.x % 32 / kQuads : 0; }

  // A warp finishes at most 32 rows, and each lane finds the scales of two of them.
  KEEL_DEVICE void find_row_scales() {
    const auto row_of = [&](int index) { return row_ - row_in_warp() + index / kWarpRows * kStep + index % kWarpRows; };
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if (row_of(16 * half) < end_) row_scales_[half] = row_scale(output_, top_ + row_of(16 * half + threadIdx.x % 16));
    }
  }

  KEEL_DEVICE float4 scaled(const float4& sum, int row) const {
    const int index = (row - row_) / kStep * kWarpRows + row_in_warp();
    const float scale = __shfl_sync(~0U, index < 16 ? row_scales_[0] : row_scales_[1], index % 16);
    return {sum.x * scale, sum.y * scale, sum.z * scale, sum.w * scale};
  }

  KEEL_DEVICE void rotate_and_sum(int row, float* values) const {
    const RowSteps& steps = output_.rows;
    const int column = left_ + column_;
    if (column < steps.rotated_columns) {
#pragma unroll
      for (int i = 0; i < 2 * kBatch; ++i)
        rotate_pair(steps, angles_of_row(steps, top_ + row + i / 2 * kStep), column + i % 2 * 2, values + 2 * i);
    }
    if (steps.sums == nullptr) return;
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      float2 sums = {};
      add_to_row_sums(sums, values + 4 * i);
      add_to_row_sums(sums, values + 4 * i + 2);
#pragma unroll
      for (int mask = 1; mask < kRowSumColumns / 4; mask *= 2) sums = plus(sums, from_partner(sums, mask));
      if (column % kRowSumColumns == 0 && row + i * kStep < end_)
        store_row_sums(output_, top_ + row + i * kStep, column, sums);
    }
  }

  KEEL_DEVICE int64_t offset(int row) const { return origin_ + row * output_.row_stride; }

  KEEL_DEVICE int residual_row(int row) const {
    return sizeof(T) > 1 && output_.enlargement.source_width > 0 ? source_row(top_ + row, output_.enlargement) - top_
                                                                 : row;
  }

  // A late residual is not loaded ahead, so that the usual form pays nothing for it.
  KEEL_DEVICE void fetch_residual(int row) {
    if (output_.residual != nullptr && !has_late_residual<T>(output_)) load_residual(row);
  }

  KEEL_DEVICE void load_residual(int row) {
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (is_idle() || row + i * kStep >= end_) break;
      residual_[i] = finish_.fetch(offset(residual_row(row + i * kStep)));
    }
  }

  const Output& output_;
  int column_, row_, top_, left_;
  Finish<T> finish_;
  int end_;
  int64_t origin_;
  Residual residual_[kBatch] = {};
  float row_scales_[2] = {};
};

// At most four rows at a time, which bounds the registers and the size of the code.
template <class T, int kRows, int kColumns, int kThreads>
using TileEpilogue = Epilogue<T, kColumns, kThreads, std::min(4, kRows* kColumns / 4 / kThreads)>;

}  // namespace keel::cuda::product
