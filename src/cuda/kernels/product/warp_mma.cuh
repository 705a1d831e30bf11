// One warp's tensor-core step, 16 x 8 sums over 32 bytes of k, and the copies that feed it.
// kTuring selects the instructions of sm_75.
#pragma once

#include <cute/arch/copy_sm75.hpp>
#include <cute/arch/copy_sm80.hpp>
#include <cute/arch/mma_sm75.hpp>
#include <cute/arch/mma_sm80.hpp>

#include "cuda/kernels/product/elements.cuh"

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

// Multiplies by 16 columns, whose four matrices are in `b` column half by column half.
template <class T, bool kTuring>
KEEL_DEVICE void multiply_add_wide(float (*c)[4], const uint32_t (&a)[4], const uint32_t (&b)[4]) {
  multiply_add<T, kTuring>(c[0], a, b[0], b[1]);
  multiply_add<T, kTuring>(c[1], a, b[2], b[3]);
}

}  // namespace keel::cuda::product
