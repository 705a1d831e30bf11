// The GEMV kernel's arithmetic on mma.sync. The weights are the operand of 16 rows, and x that of 8 columns. A sum does
// not depend on the order of its terms, so each lane's piece stands for whatever positions of k the instruction gives
// that lane, and x is arranged to match.
#pragma once

#include "backends/cuda/kernels/gemv/weights.cuh"
#include "backends/cuda/kernels/tier.h"

namespace keel::cuda::gemv {

// Gives a piece's weights in pairs, rounded as an expansion rounds them. A field becomes a float by taking the place of
// the last digits of a power of two, which is then subtracted exactly, together with the zero point.
template <class F, bool kInOrder = false>
class PairReader {
  using T = typename F::T;
  static constexpr bool kIsF16 = std::is_same_v<T, F16>;
  static constexpr uint32_t kBoth = 0x10001;

 public:
  KEEL_DEVICE PairReader(const Piece<F>& piece, const Storage& storage, int block) : words_(piece.words) {
    if constexpr (F::kBits != 0) {
      const auto& parameters = piece.parameters;
      scale_ = __byte_perm(parameters.scale, 0, 0x1010);
      centre_ = parameters.centre(storage, F::kBits, block);
      if (parameters.has_float_zero_point(storage)) {
        const float offset = (centre_ - from_bits<T>(parameters.zero_point)) * from_bits<T>(parameters.scale);
        offset_ = product::pack<T>(offset, offset);
      }
    }
  }

  // Pairs 4 * i to 4 * i + 3 hold weights 8 * i to 8 * i + 7. Unless kInOrder, narrow fields come as 0, 4, 2, 6, 1, 5,
  // 3, 7, which saves an instruction.
  KEEL_DEVICE uint32_t operator[](int pair) const {
    if constexpr (F::kBits == 0)
      return words_[pair];
    else
      return fma_pairs<T>(centred(pair), scale_, offset_);
  }

 private:
  KEEL_DEVICE uint32_t centred(int pair) const {
    if constexpr (F::kBits == 8 && !kIsF16) {
      const uint32_t word = words_[pair / 2];
      return product::pack<T>(field_of(word, 8, pair % 2 * 2) - centre_, field_of(word, 8, pair % 2 * 2 + 1) - centre_);
    } else if constexpr (F::kBits == 8) {
      return without_1024(__byte_perm(words_[pair / 2], 0x64, pair % 2 == 0 ? 0x4140 : 0x4342), 0);
    } else if constexpr (kInOrder) {
      constexpr int kPairs = 16 / F::kBits;
      const int shift = pair % kPairs * 2 * F::kBits;
      const uint32_t word = words_[pair / kPairs] >> shift % 8;
      return centred_at(__byte_perm(word, word >> F::kBits, 0x400 + 0x101 * (shift / 8)), 0);
    } else {
      constexpr int kPairs = 16 / F::kBits;
      const uint32_t word = F::kBits == 2 ? __byte_perm(words_[pair / kPairs], 0, 0x3120) : words_[pair / kPairs];
      return centred_at(word, (pair % kPairs / 4 * 4 + pair % 2 * 2 + pair % 4 / 2) * F::kBits);
    }
  }

  // The narrow fields at `shift` in each half of the word.
  KEEL_DEVICE uint32_t centred_at(uint32_t word, int shift) const {
    constexpr uint32_t kMask = ((1 << F::kBits) - 1) * kBoth;
    if constexpr (kIsF16) {
      return without_1024(with_exponent(word >> (shift & 8), kMask << shift % 8, 0x6400 * kBoth), shift % 8);
    } else {
      return fma_pairs<T>(with_exponent(word >> shift, kMask, 0x4300 * kBoth), 0x3f80 * kBoth,
                          (0xc300 + centre_) * kBoth);
    }
  }

  // From 1024 + (field << shift) to field - centre.
  KEEL_DEVICE uint32_t without_1024(uint32_t biased, int shift) const {
    return fma_pairs<T>(biased, (0x3c00 - (shift << 10)) * kBoth,
                        (0xe400 - (shift << 10) + (centre_ << shift)) * kBoth);
  }

  const uint32_t* words_;
  uint32_t scale_ = 0;
  uint32_t offset_ = 0;
  int centre_ = 0;
};

template <class T>
KEEL_DEVICE void multiply(float (&c)[4], uint32_t a0, uint32_t a1, uint32_t a2, uint32_t a3, uint32_t b0, uint32_t b1) {
#if KEEL_TIER == KEEL_TIER_MMA75
  const auto half_of_k = [&](uint32_t upper, uint32_t lower, uint32_t b) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(upper), "r"(lower), "r"(b));
  };
  half_of_k(a0, a1, b0);
  half_of_k(a2, a3, b1);
#else
#define KEEL_GEMV_MMA(type)                                                  \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                 \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                       \
      : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1))
  if constexpr (std::is_same_v<T, F16>) {
    KEEL_GEMV_MMA("f16");
  } else {
    KEEL_GEMV_MMA("bf16");
  }
#undef KEEL_GEMV_MMA
#endif
}

template <class F>
class MmaMath {
  using T = typename F::T;

 public:
  using Format = F;
  static constexpr bool kInterleaves = F::kBits == 2 || F::kBits == 4;

  // Each column of the instruction is computed apart, so the spare ones may repeat a row.
  KEEL_DEVICE MmaMath(const Params& p, const char* x, int rows)
      : x_(reinterpret_cast<const uint4*>(x + min(threadIdx.x % 32 / 4, rows - 1) * p.x_pitch)), rows_(rows) {}

  KEEL_DEVICE void add_step(const Params& p, const Piece<F> (&pieces)[2], int step, int block) {
    const PairReader<F> upper(pieces[0], p.storage, block);
    const PairReader<F> lower(pieces[1], p.storage, block);
#pragma unroll
    for (int i = 0; i < F::kVectors; ++i) {
      const uint4 x = x_[(step * F::kVectors + i) * 4];
      multiply<T>(sums_[0], upper[4 * i], lower[4 * i], upper[4 * i + 1], lower[4 * i + 1], x.x, x.y);
      multiply<T>(sums_[1], upper[4 * i + 2], lower[4 * i + 2], upper[4 * i + 3], lower[4 * i + 3], x.z, x.w);
    }
  }

  // Adds the sums to slot[row of x][row of the tile], and starts new ones.
  KEEL_DEVICE void flush(float* slot, bool is_first) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int row = threadIdx.x % 4 * 2 + i % 2;
      float& sum = slot[row * kTileRows + i / 2 * 8 + threadIdx.x % 32 / 4];
      if (row < rows_) sum = sums_[0][i] + sums_[1][i] + (is_first ? 0 : sum);
      sums_[0][i] = sums_[1][i] = 0;
    }
  }

 private:
  const uint4* x_;
  int rows_;
  float sums_[2][4] = {};
};

}  // namespace keel::cuda::gemv
