// The multiplying side of the Hopper kernels' main loop.
#pragma once

#include <cute/arch/mma_sm90_gmma.hpp>
#include <utility>

#include "cuda/kernels/product/ring.cuh"

namespace keel::cuda::product {

template <class T, int kColumns>
struct WgmmaAtom;

#define KEEL_WGMMA_ATOMS(n)                                                                                          \
  template <>                                                                                                        \
  struct WgmmaAtom<F16, n>                                                                                           \
      : cute::SM90::GMMA::MMA_64x##n##x16_F32F16F16_SS<cute::SM90::GMMA::Major::K, cute::SM90::GMMA::Major::K> {};   \
  template <>                                                                                                        \
  struct WgmmaAtom<BF16, n>                                                                                          \
      : cute::SM90::GMMA::MMA_64x##n##x16_F32BF16BF16_SS<cute::SM90::GMMA::Major::K, cute::SM90::GMMA::Major::K> {}; \
  template <>                                                                                                        \
  struct WgmmaAtom<F32, n> : cute::SM90::GMMA::MMA_64x##n##x8_F32TF32TF32_SS_TN<> {};
KEEL_WGMMA_ATOMS(16)
KEEL_WGMMA_ATOMS(32)
KEEL_WGMMA_ATOMS(64)
KEEL_WGMMA_ATOMS(96)
KEEL_WGMMA_ATOMS(128)
KEEL_WGMMA_ATOMS(192)
KEEL_WGMMA_ATOMS(256)

// A matrix of wgmma, swizzled over 128 bytes. `pitch` is the distance from one 8 rows to the next.
KEEL_DEVICE uint64_t describe(const char* matrix, int pitch = 8 * kBlockBytes) {
  const uint32_t low = (1U << 16) | ((cute::cast_smem_ptr_to_uint(matrix) & 0x3ffff) >> 4);
  return (uint64_t{(1U << 30) | (pitch >> 4)} << 32) | low;
}

// By a number of 16-byte pieces.
KEEL_DEVICE uint64_t moved(uint64_t matrix, uint32_t pieces) {
  return (matrix & 0xffffffff00000000U) | (static_cast<uint32_t>(matrix) + pieces);
}

// Finds a warpgroup's rows of a for each block of k, in the stages.
template <class Ring, bool = Ring::kPatches>
class InputWalk {
 public:
  KEEL_DEVICE InputWalk(const Ring& ring, int first_band, int /*tiles_before*/)
      : origin_(describe(ring.input(0) + first_band * 64 * kBlockBytes)) {}

  KEEL_DEVICE static int band_pieces() { return 64 * 8; }
  KEEL_DEVICE uint64_t next(int stage) const { return moved(origin_, stage * (Ring::kStageBytes / 16)); }
  KEEL_DEVICE static void retire_previous() {}
  KEEL_DEVICE static void retire() {}

 private:
  uint64_t origin_;
};

// The same in the slabs, where a tap is an offset. The swizzle is a function of the address, so any row may come first.
template <class Ring>
class InputWalk<Ring, true> {
 public:
  KEEL_DEVICE InputWalk(const Ring& ring, int first_band, int tiles_before)
      : ring_(ring),
        slabs_(ring.params.slabs),
        origin_(describe(ring.slab(0, first_band), slabs_.width * kBlockBytes)),
        cursor_(Cursor::after(tiles_before * ring.params.blocks_per_tap.value, slabs_.stages)),
        tap_(slabs_.taps) {}

  KEEL_DEVICE int band_pieces() const { return slabs_.spacing / 16; }

  KEEL_DEVICE uint64_t next(int /*stage*/) {
    if (tap_ == slabs_.taps) {
      Barrier::wait(ring_.barriers().slab_full + cursor_.stage, cursor_.phase);
      previous_ = current_;
      current_ = cursor_.stage;
      cursor_.advance(slabs_.stages.value);
      tap_ = 0;
    }
    return moved(origin_, current_ * (Ring::kRows / 64) * band_pieces() + 8 * slabs_.tap_offsets[tap_++]);
  }

  // The block before the latest, or the latest, has been read.
  KEEL_DEVICE void retire_previous() const {
    if (tap_ == 1) release(previous_);
  }
  KEEL_DEVICE void retire() const { release(current_); }

 private:
  KEEL_DEVICE void release(int stage) const {
    if (threadIdx.x % 32 == 0) Barrier::arrive(ring_.barriers().slab_empty + stage);
  }

  const Ring& ring_;
  const Slabs& slabs_;
  uint64_t origin_;
  Cursor cursor_;
  int tap_;
  int current_ = 0;
  int previous_ = 0;
};

// A warpgroup's sums for kBands bands of 64 rows. In each band a warp holds 16 rows, as 16 x 8 fragments.
template <class T, int kBands, int kColumns>
struct Accumulators {
  float sums[kBands][kColumns / 2];

  // Sets the sums to the product of `count` > 0 blocks, after `tiles_before` tiles of as many have passed through the
  // ring. Calls `issued` as soon as the tensor cores have all of that work.
  template <class Ring, class Callback>
  KEEL_DEVICE void multiply(const Ring& ring, int tiles_before, int count, int first_band, const Callback& issued) {
    InputWalk<Ring> input(ring, first_band, tiles_before);
    const uint64_t weights = describe(ring.weights(0));
    Cursor cursor = Cursor::after(tiles_before * count, ring.params.stages);
    int previous = 0;
#pragma unroll 1
    for (int block = 0; block < count; ++block) {
      const uint64_t a = input.next(cursor.stage);
      const uint64_t b = moved(weights, cursor.stage * (Ring::kStageBytes / 16));
      Barrier::wait(ring.barriers().full + cursor.stage, cursor.phase);
      cute::warpgroup_arrive();
#pragma unroll
      for (int piece = 0; piece < 8; piece += 2) {
#pragma unroll
        for (int band = 0; band < kBands; ++band) {
          issue(moved(a, band * input.band_pieces() + piece), moved(b, piece), sums[band], block > 0 || piece > 0,
                std::make_index_sequence<kColumns / 2>{});
        }
      }
      cute::warpgroup_commit_batch();
      cute::warpgroup_wait<1>();
      if (block > 0) {
        ring.release(previous);
        input.retire_previous();
      }
      previous = cursor.stage;
      cursor.advance(ring.params.stages.value);
    }
    issued();
    cute::warpgroup_wait<0>();
    ring.release(previous);
    input.retire();
#pragma unroll
    for (auto& band : sums) {
#pragma unroll
      for (float& sum : band) cute::warpgroup_fence_operand(sum);
    }
  }

 private:
  template <size_t... kIndex>
  KEEL_DEVICE static void issue(uint64_t a, uint64_t b, float* band, bool add, std::index_sequence<kIndex...>) {
    WgmmaAtom<T, kColumns>::fma(a, b, band[kIndex]..., static_cast<cute::SM90::GMMA::ScaleOut>(add));
  }
};

}  // namespace keel::cuda::product
