// One warp's tensor-core step, 16 x 8 sums over 32 bytes of k, and the copies that feed it.
// kTuring selects the instructions of sm_75.
#pragma once

#include <cute/arch/copy_sm75.hpp>
#include <cute/arch/copy_sm80.hpp>
#include <cute/arch/mma_sm75.hpp>
#include <cute/arch/mma_sm80.hpp>

#include "backends/cuda/kernels/product/elements.cuh"

namespace keel::cuda::product {

// Four 8 x 16-byte matrices; each lane gives the address of one row.
KEEL_DEVICE void load_matrices(const char* row, uint32_t (&to)[4]) {
  cute::SM75_U32x4_LDSM_N::copy(*reinterpret_cast<const cute::uint128_t*>(row), to[0], to[1], to[2], to[3]);
}

KEEL_DEVICE void load_transposed(const char* row, uint32_t (&to)[4]) {
  cute::SM75_U16x8_LDSM_T::copy(*reinterpret_cast<const cute::uint128_t*>(row), to[0], to[1], to[2], to[3]);
}

// Writes zeros, and reads nothing, unless `valid`.
KEEL_DEVICE void copy_async(const void* from, bool valid, char* to) {
  cute::SM80_CP_ASYNC_CACHEGLOBAL_ZFILL<uint4>::copy(*static_cast<const uint4*>(from), *reinterpret_cast<uint4*>(to),
                                                     valid);
}

template <class T, bool kTuring>
KEEL_DEVICE void multiply_add(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  if constexpr (kTuring) {
    using Atom = cute::SM75_16x8x8_F32F16F16F32_TN;
    Atom::fma(c[0], c[1], c[2], c[3], a[0], a[1], b0, c[0], c[1], c[2], c[3]);
    Atom::fma(c[0], c[1], c[2], c[3], a[2], a[3], b1, c[0], c[1], c[2], c[3]);
  } else {
    using Half = std::conditional_t<std::is_same_v<T, F16>, cute::SM80_16x8x16_F32F16F16F32_TN,
                                    cute::SM80_16x8x16_F32BF16BF16F32_TN>;
    using Atom = std::conditional_t<sizeof(T) == 4, cute::SM80_16x8x8_F32TF32TF32F32_TN, Half>;
    Atom::fma(c[0], c[1], c[2], c[3], a[0], a[1], a[2], a[3], b0, b1, c[0], c[1], c[2], c[3]);
  }
}

// T is the type of a; b is signed.
template <class T, bool kTuring>
KEEL_DEVICE void multiply_add(uint32_t (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  if constexpr (kTuring) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      uint32_t* sums = c + i % 2 * 2;
      if constexpr (std::is_signed_v<T>) {
        cute::SM75_8x8x16_S32S8S8S32_TN::fma(sums[0], sums[1], a[i], i < 2 ? b0 : b1, sums[0], sums[1]);
      } else {  // CuTe has this one only for sm_80
        asm("mma.sync.aligned.m8n8k16.row.col.s32.u8.s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};"
            : "+r"(sums[0]), "+r"(sums[1])
            : "r"(a[i]), "r"(i < 2 ? b0 : b1));
      }
    }
  } else {
    using Atom =
        std::conditional_t<std::is_signed_v<T>, cute::SM80_16x8x32_S32S8S8S32_TN, cute::SM80_16x8x32_S32U8S8S32_TN>;
    Atom::fma(c[0], c[1], c[2], c[3], a[0], a[1], a[2], a[3], b0, b1, c[0], c[1], c[2], c[3]);
  }
}

template <int kCount>
KEEL_DEVICE void round_to_tf32(uint32_t (&fragment)[kCount]) {
#pragma unroll
  for (uint32_t& word : fragment) asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(word) : "f"(__uint_as_float(word)));
}

// A fragment of float32 as the sum of two of tf32. Of an infinity, or what rounds to one, the low part is not finite.
struct SplitFragment {
  uint32_t high[4], low[4];

  KEEL_DEVICE void assign(const uint32_t (&whole)[4]) {
    constexpr uint32_t kDropped = 0x1fff;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      high[i] = (whole[i] + (kDropped + 1) / 2) & ~kDropped;
      low[i] = __float_as_uint(__uint_as_float(whole[i]) - __uint_as_float(high[i]));
    }
  }
};

// A step in float32 precision from three in tf32, by 16 columns. Tensor cores truncate when they add, so the running
// sums are kept outside them.
KEEL_DEVICE void multiply_add_triple(float (*c)[4], const SplitFragment& a, const SplitFragment& b) {
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    float step[4] = {};
    multiply_add<F32, false>(step, a.low, b.high[2 * half], b.high[2 * half + 1]);
    multiply_add<F32, false>(step, a.high, b.low[2 * half], b.low[2 * half + 1]);
    multiply_add<F32, false>(step, a.high, b.high[2 * half], b.high[2 * half + 1]);
#pragma unroll
    for (int i = 0; i < 4; ++i) c[half][i] += step[i];
  }
}

// Multiplies by 16 columns, whose four matrices are in `b` column half by column half.
template <class T, bool kTuring>
KEEL_DEVICE void multiply_add_wide(Sum<T> (*c)[4], const uint32_t (&a)[4], const uint32_t (&b)[4]) {
  multiply_add<T, kTuring>(c[0], a, b[0], b[1]);
  multiply_add<T, kTuring>(c[1], a, b[2], b[3]);
}

}  // namespace keel::cuda::product
