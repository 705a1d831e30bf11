// The product with chosen experts on mma.sync, with its operands placed as in gemv/mma_math.cuh.
#include "backends/cuda/kernels/experts/block.cuh"
#include "backends/cuda/kernels/gemv/mma_math.cuh"

namespace keel::cuda::experts {

// As gemv::PairReader, for float4e2m1. A field's exponent and fraction become the last digits of T's exponent and the
// first of its fraction, which leaves it too small by the difference of their biases.
template <class F>
class Float4Reader {
  using T = typename F::T;
  static constexpr bool kIsF16 = std::is_same_v<T, F16>;
  static constexpr uint32_t kBoth = 0x10001;

 public:
  KEEL_DEVICE Float4Reader(const gemv::Piece<F>& piece, const gemv::Storage& /*storage*/, int /*block*/)
      : words_(piece.words), scale_(__byte_perm(piece.parameters.scale, 0, 0x1010)) {}

  KEEL_DEVICE uint32_t operator[](int pair) const {
    constexpr int kPlace = kIsF16 ? 9 : 6;
    const int shift = 4 * (pair % 2 * 2 + pair % 4 / 2);
    const uint32_t word = words_[pair / 4];
    const auto moved = [&](int places) { return places >= 0 ? word << places : word >> -places; };
    // In float16 a field fits a byte, so two pairs are placed at once.
    const int from = kIsF16 ? shift | 8 : shift;
    constexpr uint32_t kSigns = kIsF16 ? 0x80808080 : 0x80008000;
    uint32_t tiny = moved(12 - from);
    asm("lop3.b32 %0, %0, %1, %2, 0xe4;" : "+r"(tiny) : "r"(moved(kPlace - from)), "n"(kSigns));
    tiny = tiny << (from - shift) & (0x8000 | 7 << kPlace) * kBoth;
    return gemv::fma_pairs<T>(gemv::fma_pairs<T>(tiny, (kIsF16 ? 0x7400 : 0x7e80) * kBoth, 0), scale_, 0);
  }

 private:
  const uint32_t* words_;
  uint32_t scale_;
};

template <class F, bool kIsFloat4, bool kHasLargeGroups>
class MmaMath {
  using Reader = std::conditional_t<kIsFloat4, Float4Reader<F>, gemv::PairReader<F>>;

 public:
  using Format = F;
  using Input = typename F::T;
  static constexpr Tiling kTiling = tiling_of(true, F::kBits != 0, kHasLargeGroups);
  // Narrow fields come out of order. It is cheaper to reorder a few rows of x to match, but not many.
  static constexpr bool kInterleaves = gemv::MmaMath<F>::kInterleaves && !kHasLargeGroups;

  KEEL_DEVICE explicit MmaMath(int rows)
      : rows_(rows), own_row_(min(static_cast<int>(threadIdx.x % 32 / 4), rows - 1)) {
    asm volatile("" : "+r"(own_row_));
  }

  // Each column of the instruction is computed apart, so the spare ones may hold anything. A large group takes one of
  // four paths without branches, within which the loads can run ahead.
  template <class Pieces>
  KEEL_DEVICE void add_stage(const Pieces& pieces, const char* x, int pitch) {
    x += own_row_ * pitch;
    if constexpr (kOctets > 1) {
      if (rows_ <= 16) return add_octets<2>(pieces, x, pitch);
      if (rows_ <= 32) return add_octets<4>(pieces, x, pitch);
      if (rows_ <= 48) return add_octets<6>(pieces, x, pitch);
    }
    add_octets<kOctets>(pieces, x, pitch);
  }

  // As [row of x][row of weights].
  KEEL_DEVICE void store(float* to, int pitch) const {
#pragma unroll
    for (int i = 0; i < 2 * kOctets * kTiles; ++i) {
      const int octet = i / 2 / kTiles;
      const int tile = i / 2 % kTiles;
      reinterpret_cast<float2*>(to + (8 * octet + threadIdx.x % 4 * 2 + i % 2) * pitch +
                                tile * kTileRows)[threadIdx.x % 32 / 4] = {sums_[octet][tile][i % 2],
                                                                           sums_[octet][tile][2 + i % 2]};
    }
  }

 private:
  static constexpr int kTiles = kTiling.tiles, kOctets = kTiling.rows / 8;

  template <int kCount, class Pieces>
  KEEL_DEVICE void add_octets(const Pieces& pieces, const char* x, int pitch) {
#pragma unroll
    for (int vector = 0; vector < kTiling.steps * F::kVectors; ++vector) {
      uint4 weights[kTiles][2];
#pragma unroll
      for (int half = 0; half < 2 * kTiles; ++half) {
        const Reader reader(pieces[vector / F::kVectors][half / 2][half % 2], byte_zero_points(), 0);
        const int first = vector % F::kVectors * 4;
        const uint4 pairs{reader[first], reader[first + 1], reader[first + 2], reader[first + 3]};
        weights[half / 2][half % 2] = kInterleaves == gemv::MmaMath<F>::kInterleaves ? pairs : gemv::interleaved(pairs);
      }
#pragma unroll
      for (int octet = 0; octet < kCount; ++octet) {
        const uint4 inputs = reinterpret_cast<const uint4*>(x + 8 * octet * pitch)[4 * vector];
#pragma unroll
        for (int i = 0; i < 2 * kTiles; ++i) {
          const auto& [upper, lower] = weights[i % kTiles];
          float (&sums)[4] = sums_[octet][i % kTiles];
          i < kTiles ? gemv::multiply<Input>(sums, upper.x, lower.x, upper.y, lower.y, inputs.x, inputs.y)
                     : gemv::multiply<Input>(sums, upper.z, lower.z, upper.w, lower.w, inputs.z, inputs.w);
        }
      }
    }
  }

  int rows_;
  int own_row_;  // of each eight
  float sums_[kOctets][kTiles][4] = {};
};

#define KEEL_DEFINE(...) KEEL_DEFINE_EXPERTS(MmaMath, __VA_ARGS__, 0) KEEL_DEFINE_EXPERTS(MmaMath, __VA_ARGS__, 1)
#define KEEL_DEFINE_FORMATS(type) \
  KEEL_DEFINE(type, 0, 0, 8)      \
  KEEL_DEFINE(type, 8, 8, 16)     \
  KEEL_DEFINE(type, 4, 4, 32) KEEL_DEFINE(type, 4, 4, 16) KEEL_DEFINE(type, 2, 2, 16) KEEL_DEFINE(type, fp4, 4, 32)
KEEL_DEFINE_FORMATS(F16)
// Turing's tensor cores have no bfloat16.
#if KEEL_TIER != KEEL_TIER_MMA75
KEEL_DEFINE_FORMATS(BF16)
#endif

}  // namespace keel::cuda::experts
