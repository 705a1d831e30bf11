// One warpgroup's tensor-core step on Hopper: 64 x kColumns sums over 32 bytes of k.
#pragma once

#include <cute/arch/mma_sm90_gmma.hpp>
#include <cute/arch/util.hpp>
#include <utility>

#include "backends/cuda/kernels/product/elements.cuh"

namespace keel::cuda::product {

namespace gmma = cute::SM90::GMMA;

// `Shared` takes a and b from shared memory, both dense along k. `Held` takes a from registers, and b dense along n.
template <class T, int kColumns>
struct WgmmaAtoms;

#define KEEL_HALF_ATOMS(type, n)                                                               \
  template <>                                                                                  \
  struct WgmmaAtoms<type, n> {                                                                 \
    using Shared = gmma::MMA_64x##n##x16_F32##type##type##_SS<gmma::Major::K, gmma::Major::K>; \
    using Held = gmma::MMA_64x##n##x16_F32##type##type##_RS<gmma::Major::K, gmma::Major::MN>;  \
  };
#define KEEL_WGMMA_ATOMS(n)                                  \
  KEEL_HALF_ATOMS(F16, n)                                    \
  KEEL_HALF_ATOMS(BF16, n)                                   \
  template <>                                                \
  struct WgmmaAtoms<F32, n> {                                \
    using Shared = gmma::MMA_64x##n##x8_F32TF32TF32_SS_TN<>; \
  };                                                         \
  template <>                                                \
  struct WgmmaAtoms<int8_t, n> {                             \
    using Shared = gmma::MMA_64x##n##x32_S32S8S8_SS_TN;      \
  };                                                         \
  template <>                                                \
  struct WgmmaAtoms<uint8_t, n> {                            \
    using Shared = gmma::MMA_64x##n##x32_S32U8S8_SS_TN;      \
  };
KEEL_WGMMA_ATOMS(16)
KEEL_WGMMA_ATOMS(32)
KEEL_WGMMA_ATOMS(64)
KEEL_WGMMA_ATOMS(96)
KEEL_WGMMA_ATOMS(128)
KEEL_WGMMA_ATOMS(192)
KEEL_WGMMA_ATOMS(256)

// A matrix in shared memory whose rows are swizzled over kRowBytes. `pitch` is the distance from one 8 rows to the
// next, and `beside` that to the next kRowBytes of a row, if the matrix is dense along n.
template <int kRowBytes = kBlockBytes>
KEEL_DEVICE uint64_t describe(const char* matrix, int pitch = 8 * kRowBytes, int beside = 16) {
  const uint32_t low = ((beside >> 4) << 16) | ((cute::cast_smem_ptr_to_uint(matrix) & 0x3ffff) >> 4);
  return (uint64_t{((kRowBytes == 128 ? 1U : 2U) << 30) | (pitch >> 4)} << 32) | low;
}

// By a number of 16-byte pieces.
KEEL_DEVICE uint64_t moved(uint64_t matrix, uint32_t pieces) {
  return (matrix & 0xffffffff00000000U) | (static_cast<uint32_t>(matrix) + pieces);
}

template <class Atom, size_t... kIndex, class Sum, class... Operands>
KEEL_DEVICE void spread_sums(std::index_sequence<kIndex...>, Sum* sums, bool add, Operands... operands) {
  Atom::fma(operands..., sums[kIndex]..., static_cast<gmma::ScaleOut>(add));
}

// Starts sums = a . b, plus the old sums if `add`.
template <class T, int kColumns>
KEEL_DEVICE void wgmma(Sum<T>* sums, uint64_t a, uint64_t b, bool add) {
  spread_sums<typename WgmmaAtoms<T, kColumns>::Shared>(std::make_index_sequence<kColumns / 2>{}, sums, add, a, b);
}

template <class T, int kColumns>
KEEL_DEVICE void wgmma(float* sums, const uint32_t (&a)[4], uint64_t b) {
  spread_sums<typename WgmmaAtoms<T, kColumns>::Held>(std::make_index_sequence<kColumns / 2>{}, sums, true, a[0], a[1],
                                                      a[2], a[3], b);
}

// Keeps the compiler from moving uses of the sums across a wait for them.
template <class Sum, int kRows, int kCount>
KEEL_DEVICE void pin(Sum (&sums)[kRows][kCount]) {
#pragma unroll
  for (int i = 0; i < kRows * kCount; ++i) cute::warpgroup_fence_operand(sums[i / kCount][i % kCount]);
}

}  // namespace keel::cuda::product
