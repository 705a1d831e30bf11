// The arithmetic of the streaming epilogue, on a warp's chunk of 16 rows and kWidth columns: sums in tensor-core
// fragments become values, meet the residual in shared memory, and replace it there.
#pragma once

#include <cute/arch/copy_sm75.hpp>
#include <cute/arch/copy_sm90.hpp>

#include "backends/cuda/kernels/product/quantised.cuh"

namespace keel::cuda::product {

// A place in a chunk, under the TMA's swizzle for the chunk's width.
template <class Item, int kRowBytes>
KEEL_DEVICE Item& chunk_item(char* memory, int row, int byte) {
  const int key = kRowBytes == 128 ? row % 8 : row / 2 % 4;
  return *reinterpret_cast<Item*>(memory + row * kRowBytes + (byte ^ (key << 4)));
}

// Where a lane's values 2 * pair and 2 * pair + 1 belong, counting from the chunk's `column`.
template <class Pair, int kWidth>
KEEL_DEVICE Pair& fragment_pair(char* memory, int pair, int column = 0) {
  const int lane = threadIdx.x % 32;
  return chunk_item<Pair, kWidth / 2 * sizeof(Pair)>(memory + pair % 2 * 4 * kWidth * sizeof(Pair), lane / 4,
                                                     ((pair / 2 * 4 + lane % 4) ^ (column / 2)) * sizeof(Pair));
}

// Two neighbouring columns of a vector, or zeros if there is none or they lie past the output.
KEEL_DEVICE float2 column_pair(const float* vector, const Output& output, const Tile& corner, int offset) {
  const int column = corner.column + offset;
  const float* pair = vector + corner.group * output.bias_group_stride + column;
  return vector != nullptr && column < output.n ? *reinterpret_cast<const float2*>(pair) : float2{};
}

template <class T, int kColumns, int kWidth>
class Chunks {
 public:
  static constexpr int kStep = kWidth;  // the columns whose values are in registers at once
  using Values = float[kWidth / 2];

  KEEL_DEVICE Chunks(const Output& output, char* /*table*/) : output_(output) {}

  // Starts the loads for a tile.
  KEEL_DEVICE void prepare(const Tile& corner) {
#pragma unroll
    for (int i = 0; i < kColumns / kWidth; ++i) {
      bias_[i] = column_pair(output_.bias, output_, corner, i * kWidth + 2 * threadIdx.x % kWidth);
    }
  }

  KEEL_DEVICE static void begin() {}

  // For the step that is kIndex-th across the tile. `factors` are those of the lane's two rows.
  template <int kIndex>
  KEEL_DEVICE void scale(const float* sums, float2 factors, Values& values) const {
#pragma unroll
    for (int j = 0; j < kWidth / 8; ++j) {
      const float2 bias = from_lane(bias_[kIndex], 4 * j + threadIdx.x % 4);
#pragma unroll
      for (int i = 4 * j; i < 4 * j + 4; ++i)
        values[i] = fmaf(sums[i], i % 4 < 2 ? factors.x : factors.y, i % 2 == 0 ? bias.x : bias.y);
    }
  }

  KEEL_DEVICE static void round(Values& /*values*/) {}

  KEEL_DEVICE static void add_residual(char* memory, int /*column*/, Values& values) {
    meet_residual(memory, values, [](float value, float residual) { return value + residual; });
  }

  KEEL_DEVICE void meet_late(char* memory, Values& values) const {
    meet_residual(memory, values,
                  [&](float value, float residual) { return with_late_residual(output_, value, residual); });
  }

  // Float32 sums come from tf32 operands here, which are no more precise than the cheaper activations.
  KEEL_DEVICE void apply_activation(Values& values) const { activate<F16>(output_.activation, values); }

  KEEL_DEVICE static void put(char* memory, int /*column*/, const Values& values) {
    if constexpr (sizeof(T) == 2) {
#pragma unroll
      for (int j = 0; j < kWidth / 16; ++j) {
        const float* v = values + 8 * j;
        cute::SM90_U32x4_STSM_N::copy(pack<T>(v[0], v[1]), pack<T>(v[2], v[3]), pack<T>(v[4], v[5]),
                                      pack<T>(v[6], v[7]), matrix_row(memory, j));
      }
    } else {
#pragma unroll
      for (int i = 0; i < kWidth / 4; ++i)
        fragment_pair<float2, kWidth>(memory, i) = {values[2 * i], values[2 * i + 1]};
    }
  }

 private:
  template <class Combine>
  KEEL_DEVICE static void meet_residual(char* memory, Values& values, Combine combine) {
#pragma unroll
    for (int j = 0; j < kWidth / 16; ++j) {
      uint32_t pairs[4];
      if constexpr (sizeof(T) == 2) {
        cute::SM75_U32x4_LDSM_N::copy(matrix_row(memory, j), pairs[0], pairs[1], pairs[2], pairs[3]);
      }
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float2 pair = sizeof(T) == 2 ? unpack<T>(pairs[i]) : fragment_pair<float2, kWidth>(memory, 4 * j + i);
        values[8 * j + 2 * i] = combine(values[8 * j + 2 * i], pair.x);
        values[8 * j + 2 * i + 1] = combine(values[8 * j + 2 * i + 1], pair.y);
      }
    }
  }

  // This lane's row of the four matrices that make up 16 columns.
  KEEL_DEVICE static cute::uint128_t& matrix_row(char* memory, int sixteen) {
    return chunk_item<cute::uint128_t, 2 * kWidth>(memory, threadIdx.x % 16, 32 * sixteen + threadIdx.x % 32 / 16 * 16);
  }

  const Output& output_;
  float2 bias_[kColumns / kWidth] = {};
};

// Bytes from integer sums. The warp's `table` in shared memory holds the line of each column.
template <int kColumns, int kWidth>
class Chunks<I8, kColumns, kWidth> {
 public:
  static constexpr int kStep = 64;
  using Values = float[kStep / 2];

  KEEL_DEVICE Chunks(const Output& output, char* table)
      : output_(output), quantisation_(output.quantisation), table_(reinterpret_cast<float4*>(table)) {}

  KEEL_DEVICE void prepare(const Tile& corner) {
#pragma unroll
    for (int i = 0; i < kSteps; ++i) {
      const int column = kStep * i + 2 * lane();
      offsets_[i] = column_pair(reinterpret_cast<const float*>(quantisation_.offsets), output_, corner, column);
      scales_[i] = column_pair(quantisation_.scales, output_, corner, column);
      bias_[i] = column_pair(output_.bias, output_, corner, column);
    }
  }

  KEEL_DEVICE void begin() const {
#pragma unroll
    for (int i = 0; i < kSteps; ++i) {
      const Line even = column_line(quantisation_, offsets_[i].x, scales_[i].x, bias_[i].x);
      const Line odd = column_line(quantisation_, offsets_[i].y, scales_[i].y, bias_[i].y);
      table_[32 * i + lane()] = {even.factor, even.offset, odd.factor, odd.offset};
    }
    __syncwarp();
  }

  template <int kIndex>
  KEEL_DEVICE void scale(const uint32_t* sums, float2 /*factors*/, Values& values) const {
#pragma unroll
    for (int j = 0; j < kStep / 8; ++j) {
      const float4 lines = table_[32 * kIndex + 4 * j + lane() % 4];
#pragma unroll
      for (int i = 4 * j; i < 4 * j + 4; i += 2) {
        values[i] = along({lines.x, lines.y}, __int2float_rn(sums[i]));
        values[i + 1] = along({lines.z, lines.w}, __int2float_rn(sums[i + 1]));
      }
    }
  }

  KEEL_DEVICE void round(Values& values) const {
    if (!quantisation_.rounds) return;
    round_to_bytes(values);
    if (output_.residual == nullptr) transform(values, [&](float x) { return along(quantisation_.second, x); });
  }

  KEEL_DEVICE void add_residual(char* memory, int column, Values& values) const {
    with_sign(quantisation_.signed_residual, [&](uint32_t flip) {
#pragma unroll
      for (int i = 0; i < kStep / 2; i += 2) {
        const uint32_t pair = fragment_pair<uint16_t, kWidth>(memory, i / 2, column) ^ flip;
        values[i] = with_residual(quantisation_, values[i], from_byte(pair, 0));
        values[i + 1] = with_residual(quantisation_, values[i + 1], from_byte(pair, 1));
      }
    });
  }

  KEEL_DEVICE void apply_activation(Values& values) const { activate_for_bytes(output_, values); }

  KEEL_DEVICE void put(char* memory, int column, const Values& values) const {
    with_sign(quantisation_.signed_output, [&](uint32_t flip) {
#pragma unroll
      for (int i = 0; i < kStep / 2; i += 2) {
        fragment_pair<uint16_t, kWidth>(memory, i / 2, column) = to_bytes(values[i], values[i + 1]) ^ flip;
      }
    });
  }

 private:
  static constexpr int kSteps = kColumns / kStep;

  KEEL_DEVICE static int lane() { return threadIdx.x % 32; }

  // Two copies of the work, so that unsigned bytes pay nothing for signed ones.
  template <class Work>
  KEEL_DEVICE static void with_sign(bool is_signed, const Work& work) {
    if (is_signed) return work(kSignBits);
    work(0);
  }

  const Output& output_;
  const Quantisation& quantisation_;
  float4* table_;
  float2 offsets_[kSteps] = {};
  float2 scales_[kSteps] = {};
  float2 bias_[kSteps] = {};
};

}  // namespace keel::cuda::product
