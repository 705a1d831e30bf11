// One warp's attention of 8 rows of queries over 16 keys at a time, which go from memory straight to registers.
//
// Lane 4g + t holds the scores of row g for the keys 2t, 2t + 1, 2t + 8 and 2t + 9. Of each panel of 64 weighted values
// it holds the 8 from column 8g on, for the rows 2t and 2t + 1. These are the tensor cores' layouts, given that the
// order of a dot product's terms, and of a result's columns, is free.
#pragma once

#include <cmath>

#include "backends/cuda/kernels/attention/heads.cuh"
#include "backends/cuda/kernels/attention/split_params.h"

namespace keel::cuda::attention {

KEEL_DEVICE int lane_group() { return threadIdx.x % 32 / 4; }
KEEL_DEVICE int lane_in_group() { return threadIdx.x % 4; }

// The key of score `i` in the lanes with the given t.
KEEL_DEVICE int key_of(int i, int t = lane_in_group()) { return i / 2 * 8 + 2 * t + i % 2; }

// A weight or a factor that stands for a zero by which nothing may be multiplied, since the value may be NaN.
constexpr float kUnread = -1;

template <class T>
KEEL_DEVICE void load_eight(const T* from, float (&to)[8]) {
  if constexpr (sizeof(T) == 4) {
    const float4 low = *reinterpret_cast<const float4*>(from);
    const float4 high = *reinterpret_cast<const float4*>(from + 4);
    to[0] = low.x, to[1] = low.y, to[2] = low.z, to[3] = low.w;
    to[4] = high.x, to[5] = high.y, to[6] = high.z, to[7] = high.w;
  } else {
    const uint4 piece = *reinterpret_cast<const uint4*>(from);
    const uint32_t words[4] = {piece.x, piece.y, piece.z, piece.w};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float2 pair = unpack<T>(words[i]);
      to[2 * i] = pair.x, to[2 * i + 1] = pair.y;
    }
  }
}

// In global or in shared memory. The keys past `count` are not read.
template <class T>
struct KeyTile {
  const T* keys;
  const T* values;
  int key_stride, value_stride;
  int first, count;

  KEEL_DEVICE const T* key(int index, int column) const { return keys + (index * key_stride + column); }
  KEEL_DEVICE const T* value(int index, int column) const { return values + (index * value_stride + column); }
  // The index itself, or in place of one past the end the last.
  KEEL_DEVICE int within(int index) const { return min(index, count - 1); }
  // `which` is 0 for a key and 1 for a value.
  KEEL_DEVICE const T* row(int which, int index) const { return which == 0 ? key(index, 0) : value(index, 0); }
  KEEL_DEVICE void load(int /*which*/, const T* row, int column, float (&to)[8]) const { load_eight(row + column, to); }
};

// [panel][pair of columns][2 * column + row]
template <int kDepth>
using TileSums = float[kDepth / 64][4][4];

// Without tensor cores, and without reading into a row the values whose weight in it is kUnread.
template <int kDepth, class Tile>
KEEL_DEVICE void add_read_values(TileSums<kDepth>& sums, const float (&weights)[4], const Tile& tile, int depth) {
#pragma unroll 1
  for (int t = 0; t < 4; ++t) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float own[2] = {__shfl_sync(~0U, weights[i], 8 * lane_in_group() + t),
                            __shfl_sync(~0U, weights[i], 8 * lane_in_group() + 4 + t)};
      const auto* row = tile.row(1, tile.within(key_of(i, t)));
#pragma unroll
      for (int panel = 0; panel < kDepth / 64; ++panel) {
        float value[8];
        tile.load(1, row, min(64 * panel + 8 * lane_group(), depth - 8), value);
#pragma unroll
        for (int e = 0; e < 16; ++e) {
          float& sum = sums[panel][e / 4][e % 4];
          if (own[e % 2] != kUnread) sum = fmaf(own[e % 2], value[e / 2], sum);
        }
      }
    }
  }
}

// The factor that takes what was summed beside the score `from` to the greater `to`.
KEEL_DEVICE float rescaling(float from, float to, float exponent) {
  // Subtracting first keeps a bias of -FLT_MAX finite.
  return fast_exp2((from - (to == -INFINITY ? 0 : to)) * exponent);
}

// Hidden keys have weight only until a better key appears, and their values must then vanish even if they are NaN.
KEEL_DEVICE float for_values(float factor, float from) { return factor == 0 && from <= kHidingBias ? kUnread : factor; }
KEEL_DEVICE float scaled(float sum, float factor) { return factor == kUnread ? 0 : sum * factor; }

// The running softmax.
template <int kDepth>
class TileRows {
 public:
  TileSums<kDepth> sums = {};

  // Turns scores into weights. The bias is -infinity for the keys that a row does not see.
  KEEL_DEVICE void weigh(float (&scores)[4], const float (&bias)[4], const Params& params) {
    if (params.cap_scale != 0) {
#pragma unroll
      for (float& score : scores) score = tanhf(score * params.cap_scale);
    }
    float greatest = greatest_;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      scores[i] = bias[i] <= kHidingBias ? bias[i] : fmaf(scores[i], params.scale, bias[i]);
      greatest = fmaxf(greatest, scores[i]);
    }
    greatest = fmaxf(greatest, __shfl_xor_sync(~0U, greatest, 1));
    greatest = fmaxf(greatest, __shfl_xor_sync(~0U, greatest, 2));
    if (__any_sync(~0U, greatest != greatest_ && greatest_ != -INFINITY)) {
      const float shrink = rescaling(greatest_, greatest, params.exponent);
      total_ *= shrink;
#pragma unroll
      for (int row = 0; row < 2; ++row) {
        const float factor = __shfl_sync(~0U, for_values(shrink, greatest_), 8 * lane_in_group() + 4 * row);
#pragma unroll
        for (int i = 0; i < kDepth / 8; ++i) {
          float& sum = sums[i / 8][i / 2 % 4][i % 2 * 2 + row];
          sum = scaled(sum, factor);
        }
      }
    }
    greatest_ = greatest;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float weight = rescaling(scores[i], greatest, params.exponent);
      total_ += weight;
      scores[i] = for_values(weight, bias[i]);
    }
  }

  // As a record for each row, `stride` floats apart.
  KEEL_DEVICE void store(float* records, int stride, int rows) const {
    float total = total_ + __shfl_xor_sync(~0U, total_, 1);
    total += __shfl_xor_sync(~0U, total, 2);
    if (lane_in_group() == 0 && lane_group() < rows)
      *reinterpret_cast<float2*>(records + lane_group() * stride) = {greatest_, total};
#pragma unroll
    for (int i = 0; i < kDepth / 16; ++i) {
      const int own = i % 2;
      const int row = 2 * lane_in_group() + own;
      const int column = i / 4 * 64 + 8 * lane_group() + i / 2 % 2 * 4;
      const float (*pairs)[4] = sums[i / 4] + i / 2 % 2 * 2;
      if (row >= rows) continue;
      *reinterpret_cast<float4*>(records + row * stride + kRecordHeader + column) = {pairs[0][own], pairs[0][2 + own],
                                                                                     pairs[1][own], pairs[1][2 + own]};
    }
  }

 private:
  float greatest_ = -INFINITY;
  float total_ = 0;
};

}  // namespace keel::cuda::attention
