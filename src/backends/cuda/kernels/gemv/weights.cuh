// Loads pieces of weights, and turns packed ones into numbers.
#pragma once

#include "backends/cuda/kernels/gemv/params.h"
#include "backends/cuda/kernels/packs.cuh"

// Memory is faster when it is read in long runs, and the rest of each is soon needed.
#if __CUDA_ARCH__ >= 800
#define KEEL_LONG_RUN ".L2::256B"
#else
#define KEEL_LONG_RUN ""
#endif

namespace keel::cuda::gemv {

using product::divide;

template <class Element, int kWidth, int kCount, bool kReadsZeroPoints,
          int kSegmentSteps = segment_steps(kReadsZeroPoints)>
struct Format {
  using T = Element;
  static constexpr int kBits = kWidth;  // 0 for dense weights
  static constexpr int kPiece = kCount;
  static constexpr bool kZeroPoints = kReadsZeroPoints;
  static constexpr int kSteps = kSegmentSteps;
  static constexpr int kPieceBytes = kBits == 0 ? kVectorBytes : kPiece * kBits / 8;
  static constexpr int kVector = kVectorBytes / sizeof(T);  // elements of x
  static constexpr int kVectors = kPiece / kVector;         // that meet a piece
};

template <class T>
KEEL_DEVICE uint32_t load_bits(const void* array, unsigned index) {
  return static_cast<const std::conditional_t<sizeof(T) == 2, uint16_t, uint32_t>*>(array)[index];
}

template <class T>
KEEL_DEVICE float from_bits(uint32_t bits) {
  if constexpr (sizeof(T) == 2) return product::unpack<T>(bits).x;
  return __uint_as_float(bits);
}

// An unsigned row takes fewer instructions.
template <class T, class Row>
KEEL_DEVICE Weights from_row(const Weights& weights, const Storage& storage, Row row) {
  const auto rows_of = [&](Row length) { return int64_t{row} * length; };
  return {weights.bytes + rows_of(storage.row_bytes), static_cast<const T*>(weights.scales) + rows_of(storage.blocks),
          weights.zero_points + rows_of(storage.zero_row_bytes)};
}

// A block's scale and zero point as they were loaded. Decoding them at once would make the warp wait for the load.
template <class T, bool kZeroPoints>
struct BlockParameters {
  uint32_t scale = 0;
  uint32_t zero_point = 0;

  KEEL_DEVICE void load(const Weights& row, const Storage& storage, unsigned block) {
    load_scale(row, block);
    if (kZeroPoints && storage.zero_row_bytes != 0) load_zero_point(row, storage, block);
  }

  KEEL_DEVICE void load_scale(const Weights& row, unsigned block) {
    if constexpr (sizeof(T) == 2) {
      asm volatile("ld.global" KEEL_LONG_RUN ".u16 %0, [%1];"
                   : "=r"(scale)
                   : "l"(static_cast<const T*>(row.scales) + block));
    } else {
      asm volatile("ld.global" KEEL_LONG_RUN ".u32 %0, [%1];"
                   : "=r"(scale)
                   : "l"(static_cast<const T*>(row.scales) + block));
    }
  }

  KEEL_DEVICE void load_zero_point(const Weights& row, const Storage& storage, unsigned block) {
    zero_point = storage.zero_bits == 0 ? load_bits<T>(row.zero_points, block)
                                        : static_cast<uint8_t>(row.zero_points[block * storage.zero_bits >> 3]);
  }

  static KEEL_DEVICE bool has_float_zero_point(const Storage& storage) {
    return kZeroPoints && storage.zero_row_bytes != 0 && storage.zero_bits == 0;
  }

  // The middle of the range, unless there is an integer zero point.
  KEEL_DEVICE int centre(const Storage& storage, int bits, int block) const {
    if (!kZeroPoints || storage.zero_bits == 0) return 1 << (bits - 1);
    return zero_point >> (block * storage.zero_bits & 7) & ((1 << storage.zero_bits) - 1);
  }

  KEEL_DEVICE float real_zero_point(const Storage& storage, int bits, int block) const {
    return has_float_zero_point(storage) ? from_bits<T>(zero_point) : static_cast<float>(centre(storage, bits, block));
  }
};

// Setting the exponent of 2^23 is faster than a conversion.
KEEL_DEVICE float field_of(uint32_t word, int bits, int index) {
  return __uint_as_float((word >> (index * bits) & ((1 << bits) - 1)) | 0x4b000000) - 0x1p23F;
}

// kExpandRun neighbouring weights of one block.
template <class T>
struct Run {
  uint64_t fields = 0;
  BlockParameters<T, true> parameters;

  KEEL_DEVICE void load(const Weights& row, const Storage& storage, int bits, unsigned index, unsigned block) {
    const char* from = row.bytes + index * bits;
    fields = bits == 8   ? *reinterpret_cast<const uint64_t*>(from)
             : bits == 4 ? *reinterpret_cast<const uint32_t*>(from)
                         : *reinterpret_cast<const uint16_t*>(from);
    parameters.load(row, storage, block);
  }

  KEEL_DEVICE void expand(const Storage& storage, int bits, int block, float (&weights)[kExpandRun]) const {
    const float scale = from_bits<T>(parameters.scale);
    const float zero_point = parameters.real_zero_point(storage, bits, block);
#pragma unroll
    for (int i = 0; i < kExpandRun; ++i) weights[i] = (field_of(fields >> (i * bits), bits, 0) - zero_point) * scale;
  }
};

template <class T>
KEEL_DEVICE uint32_t fma_pairs(uint32_t a, uint32_t b, uint32_t c) {
  if constexpr (std::is_same_v<T, F16>) {
    asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  } else {
    asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  }
  return a;
}

// (word & mask) | exponent, in one instruction.
KEEL_DEVICE uint32_t with_exponent(uint32_t word, uint32_t mask, uint32_t exponent) {
  asm("lop3.b32 %0, %0, %1, %2, 0xea;" : "+r"(word) : "r"(mask), "r"(exponent));
  return word;
}

// Starts to bring whole vectors into the L2 cache. The whole warp must call it, with the same arguments.
KEEL_DEVICE void prefetch_run([[maybe_unused]] const void* from, [[maybe_unused]] int bytes) {
#if __CUDA_ARCH__ >= 900
  asm volatile(
      "{ .reg .pred p; elect.sync _|p, 0xffffffff; @p cp.async.bulk.prefetch.L2.global [%0], %1; }" ::"l"(from),
      "r"(bytes));
#endif
}

template <class F>
struct Piece {
  uint32_t words[F::kPieceBytes / 4] = {};
  BlockParameters<typename F::T, F::kZeroPoints> parameters;

  // Weights are read once, so they are the first to leave the caches.
  KEEL_DEVICE void load(const char* row, unsigned index) {
    const char* from = row + size_t{index} * F::kPieceBytes;
    if constexpr (F::kPieceBytes == 16) {
      asm volatile("ld.global.cs" KEEL_LONG_RUN ".v4.u32 {%0, %1, %2, %3}, [%4];"
                   : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                   : "l"(from));
    } else if constexpr (F::kPieceBytes == 8) {
      asm volatile("ld.global.cs" KEEL_LONG_RUN ".v2.u32 {%0, %1}, [%2];" : "=r"(words[0]), "=r"(words[1]) : "l"(from));
    } else {
      asm volatile("ld.global.cs" KEEL_LONG_RUN ".u32 %0, [%1];" : "=r"(words[0]) : "l"(from));
    }
  }
};

}  // namespace keel::cuda::gemv
