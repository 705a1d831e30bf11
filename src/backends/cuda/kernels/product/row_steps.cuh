// The epilogue's steps that differ from row to row: the scale that is left of a norm before the product, rotary
// embedding, and the sums for a norm after it. They cost registers, so only the kernels of RowwiseMatMul have them.
#pragma once

#include "backends/cuda/kernels/product/elements.cuh"
#include "base/row_variance.h"

namespace keel::cuda::product {

#ifdef KEEL_ROW_STEPS
constexpr bool kHasRowSteps = true;
#else
constexpr bool kHasRowSteps = false;
#endif

KEEL_DEVICE float2 plus(float2 a, float2 b) { return {a.x + b.x, a.y + b.y}; }

// The `pair` of the lane whose number differs in the bits of `mask`.
KEEL_DEVICE float2 from_partner(float2 pair, int mask) {
  return {__shfl_xor_sync(~0U, pair.x, mask), __shfl_xor_sync(~0U, pair.y, mask)};
}

// The factor of a row's sums. The whole warp calls this, and lanes 16 apart pass the same row and share its parts.
KEEL_DEVICE float row_scale(const Output& output, int row) {
  // As many loads are in flight at once as a row of 768 needs.
  constexpr int kLoads = 12;
  const RowSteps& steps = output.rows;
  if (steps.input_sums == nullptr) return 1;
  const float2* sums = reinterpret_cast<const float2*>(steps.input_sums) + min(row, output.m - 1);
  float2 total = {};
#pragma unroll 1
  for (int first = threadIdx.x % 32 / 16; first < steps.input_parts; first += 2 * kLoads) {
    float2 parts[kLoads];
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      const int part = first + 2 * i;
      parts[i] = part < steps.input_parts ? sums[part * output.m] : float2{};
    }
#pragma unroll
    for (const float2& part : parts) total = plus(total, part);
  }
  total = plus(total, from_partner(total, 16));
  const float mean = steps.centred ? total.x * steps.inverse_count : 0;
  const float variance = total.y * steps.inverse_count - mean * mean;
  return variance < kLeastRelativeVariance * mean * mean ? 0 : rsqrtf(variance + steps.epsilon);
}

KEEL_DEVICE const float2* angles_of_row(const RowSteps& steps, int row) {
  return reinterpret_cast<const float2*>(steps.angles) + divide(row, steps.positions).remainder * steps.pairs.value;
}

// Turns the two values from an even `column` on.
KEEL_DEVICE void rotate_pair(const RowSteps& steps, const float2* angles, int column, float* pair) {
  const float2 angle = angles[divide(column / 2, steps.pairs).remainder];
  const float first = pair[0];
  pair[0] = first * angle.x - pair[1] * angle.y;
  pair[1] = first * angle.y + pair[1] * angle.x;
}

// Adds two values to a sum and a sum of squares.
KEEL_DEVICE void add_to_row_sums(float2& sums, const float* pair) {
  sums = {sums.x + pair[0] + pair[1], fmaf(pair[1], pair[1], fmaf(pair[0], pair[0], sums.y))};
}

KEEL_DEVICE void store_row_sums(const Output& output, int row, int column, float2 sums) {
  if (row < output.m && column < output.n)
    reinterpret_cast<float2*>(output.rows.sums)[column / kRowSumColumns * output.m + row] = sums;
}

// The two below work on a warp's tensor-core fragments of 16 rows, whose corner is at `row` and `column`.

template <int kCount>
KEEL_DEVICE void rotate_fragments(const RowSteps& steps, int row, int column, float (&values)[kCount]) {
  if (column >= steps.rotated_columns) return;
  const int lane = threadIdx.x % 32;
  const float2* angles[2] = {angles_of_row(steps, row + lane / 4), angles_of_row(steps, row + lane / 4 + 8)};
#pragma unroll
  for (int i = 0; i < kCount; i += 2)
    rotate_pair(steps, angles[i / 2 % 2], column + i / 4 * 8 + lane % 4 * 2, values + i);
}

template <int kCount>
KEEL_DEVICE void sum_fragments(const Output& output, int row, int column, const float (&values)[kCount]) {
  constexpr int kEach = kRowSumColumns / 2;
  constexpr int kParts = kCount / kEach;
  static_assert(kParts == 1 || kParts == 2);
  if (output.rows.sums == nullptr) return;
  const int lane = threadIdx.x % 32;
  // Four lanes share two rows. Each exchange halves what a lane is left to add up.
  const auto exchange = [lane](float2 low, float2 high, int bit) {
    const bool keeps_high = (lane & bit) != 0;
    return plus(keeps_high ? high : low, from_partner(keeps_high ? low : high, bit));
  };
  float2 parts[kParts];
#pragma unroll
  for (int part = 0; part < kParts; ++part) {
    float2 rows[2] = {};
#pragma unroll
    for (int i = 0; i < kEach; i += 2) add_to_row_sums(rows[i / 2 % 2], values + part * kEach + i);
    parts[part] = exchange(rows[0], rows[1], 1);
  }
  const float2 sums = exchange(parts[0], parts[kParts - 1], 2);
  if (lane % 4 / 2 < kParts)
    store_row_sums(output, row + lane / 4 + lane % 2 * 8, column + lane % 4 / 2 * kRowSumColumns, sums);
}

}  // namespace keel::cuda::product
