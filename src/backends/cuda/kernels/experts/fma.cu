// The product with chosen experts in float32 FMA. The input and the scales are float32, and dense weights of any type.
#include "backends/cuda/kernels/experts/block.cuh"

namespace keel::cuda::experts {

template <class F, bool kIsFloat4, bool kHasLargeGroups>
class FmaMath {
 public:
  using Format = F;
  using Input = float;
  static constexpr Tiling kTiling = tiling_of(false, F::kBits != 0, kHasLargeGroups);
  // Multiplied together, whether or not the group has them all.
  static constexpr int kRowsAtOnce = kHasLargeGroups ? 4 : 1;
  static constexpr bool kInterleaves = false;

  KEEL_DEVICE explicit FmaMath(int rows) : rows_(rows) {}

  template <class Pieces>
  KEEL_DEVICE void add_stage(const Pieces& pieces, const char* x, int pitch) {
    constexpr int kVectors = F::kPiece / 4;
#pragma unroll
    for (int vector = 0; vector < kTiling.steps * kVectors; ++vector) {
      float weights[kHalves][4];
#pragma unroll
      for (int i = 0; i < 4 * kHalves; ++i)
        weights[i / 4][i % 4] = weight(pieces[vector / kVectors][i / 8][i / 4 % 2], vector % kVectors * 4 + i % 4);
#pragma unroll
      for (int row = 0; row < kTiling.rows; ++row) {
        if (row > 0 && row % kRowsAtOnce == 0 && row >= rows_) break;
        const auto inputs = reinterpret_cast<const Pack<float, 4>*>(x + row * pitch)[4 * vector];
#pragma unroll
        for (int i = 0; i < 4 * kHalves; ++i) {
          float& sum = sums_[row][i % kHalves];
          sum = fmaf(inputs[i / kHalves], weights[i % kHalves][i / kHalves], sum);
        }
      }
    }
  }

  // As [row of x][row of weights]. Each lane of a quad ends with the total of one of four rows.
  KEEL_DEVICE void store(float* to, int pitch) const {
    const auto traded = [](float even, float odd, int distance) {
      const bool is_odd = (threadIdx.x & distance) != 0;
      return (is_odd ? odd : even) + __shfl_xor_sync(~0U, is_odd ? even : odd, distance);
    };
#pragma unroll
    for (int i = 0; i < kTiling.rows / 4 * kHalves; ++i) {
      const int row = i / kHalves * 4;
      const int half = i % kHalves;
      to[(row + threadIdx.x % 4) * pitch + half / 2 * kTileRows + threadIdx.x % 32 / 4 * 2 + half % 2] = traded(
          traded(sums_[row][half], sums_[row + 1][half], 1), traded(sums_[row + 2][half], sums_[row + 3][half], 1), 2);
    }
  }

 private:
  static constexpr int kHalves = 2 * kTiling.tiles;

  static KEEL_DEVICE float weight(const gemv::Piece<F>& piece, int index) {
    using T = typename F::T;
    constexpr int kWidth = F::kBits != 0 ? F::kBits : 8 * sizeof(T);
    const uint32_t bits = piece.words[index * kWidth / 32] >> (index * kWidth % 32);
    const float scale = __uint_as_float(piece.parameters.scale);
    if constexpr (F::kBits == 0) {
      return gemv::from_bits<T>(bits);
    } else if constexpr (kIsFloat4) {
      return __uint_as_float((bits & 7) << 22 | (bits & 8) << 28) * 0x1p126F * scale;
    } else {
      return (gemv::field_of(bits, kWidth, 0) - piece.parameters.zero_point) * scale;
    }
  }

  int rows_;
  float sums_[kTiling.rows][kHalves] = {};
};

#define KEEL_DEFINE(...) KEEL_DEFINE_EXPERTS(FmaMath, __VA_ARGS__, 0) KEEL_DEFINE_EXPERTS(FmaMath, __VA_ARGS__, 1)
KEEL_DEFINE(F32, 0, 0, 4)
KEEL_DEFINE(F16, 0, 0, 8)
KEEL_DEFINE(BF16, 0, 0, 8)
KEEL_DEFINE(F32, 8, 8, 16)
KEEL_DEFINE(F32, 4, 4, 16)
KEEL_DEFINE(F32, 2, 2, 16)
KEEL_DEFINE(F32, fp4, 4, 16)

}  // namespace keel::cuda::experts
