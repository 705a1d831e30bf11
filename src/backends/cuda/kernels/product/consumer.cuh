// The multiplying side of the Hopper kernels' main loop.
#pragma once

#include "backends/cuda/kernels/product/ring.cuh"
#include "backends/cuda/kernels/product/variants.h"
#include "backends/cuda/kernels/product/wgmma.cuh"

namespace keel::cuda::product {

// Finds a warpgroup's rows of a for each block of k, in the stages. kRowBytes of each row are in use.
template <class Ring, int kRowBytes, bool = Ring::kPatches>
class InputWalk {
 public:
  KEEL_DEVICE InputWalk(const Ring& ring, int first_band, int /*tiles_before*/)
      : origin_(describe<kRowBytes>(ring.input(0) + first_band * 64 * kRowBytes)) {}

  KEEL_DEVICE static int band_pieces() { return 64 * kRowBytes / 16; }
  KEEL_DEVICE uint64_t next(int stage) const { return moved(origin_, stage * (Ring::kStageBytes / 16)); }

  KEEL_DEVICE static void retire() {}

 private:
  uint64_t origin_;
};

// The same in the slabs, where a tap is an offset. The swizzle is a function of the address, so any row may come first.
template <class Ring, int kRowBytes>
class InputWalk<Ring, kRowBytes, true> {
 public:
  KEEL_DEVICE InputWalk(const Ring& ring, int first_band, int tiles_before)
      : ring_(ring),
        slabs_(ring.params.slabs),
        origin_(describe<kRowBytes>(ring.slab(0, first_band), slabs_.width * kRowBytes)),
        cursor_(Cursor::after(tiles_before * ring.params.blocks_per_tap.value, slabs_.stages)),
        oldest_(cursor_),
        tap_(slabs_.taps) {}

  KEEL_DEVICE int band_pieces() const { return slabs_.spacing / 16; }

  KEEL_DEVICE uint64_t next(int /*stage*/) {
    if (tap_ == slabs_.taps) {
      Barrier::wait(ring_.barriers().slab_full + cursor_.stage, cursor_.phase);

      current_ = cursor_.stage;
      cursor_.advance(slabs_.stages.value);
      tap_ = 0;
    }
    return moved(origin_, current_ * (Ring::kRows / 64) * band_pieces() + kRowBytes / 16 * slabs_.tap_offsets[tap_++]);
  }

  // The oldest block has been read.
  KEEL_DEVICE void retire() {
    if (++retired_taps_ < slabs_.taps) return;
    if (threadIdx.x % 32 == 0) Barrier::arrive(ring_.barriers().slab_empty + oldest_.stage);
    oldest_.advance(slabs_.stages.value);
    retired_taps_ = 0;
  }

 private:
  const Ring& ring_;
  const Slabs& slabs_;
  uint64_t origin_;
  Cursor cursor_;
  Cursor oldest_;
  int tap_;
  int current_ = 0;
  int retired_taps_ = 0;
};

// A warpgroup's sums for kBands bands of 64 rows. In each band a warp holds 16 rows, as 16 x 8 fragments.
template <class T, int kBands, int kColumns>
struct Accumulators {
  Sum<T> sums[kBands][kColumns / 2];

  // Sets the sums to the product of `count` > 0 blocks, after `tiles_before` tiles of as many have passed through the
  // ring. Calls `issued` as soon as the tensor cores have all of that work.
  template <class Ring, class Callback>
  KEEL_DEVICE void multiply(const Ring& ring, int tiles_before, int count, int first_band, const Callback& issued) {
    if constexpr (sizeof(T) == 1) {
      const auto as = [&](auto input) {
        using Input = decltype(input);
        if (ring.params.narrow)
          return multiply_as<Input, kBlockBytes / 2>(ring, tiles_before, count, first_band, issued);
        multiply_as<Input, kBlockBytes>(ring, tiles_before, count, first_band, issued);
      };
      if (ring.params.output.quantisation.signed_input) return as(int8_t{});
      as(uint8_t{});
    } else {
      multiply_as<T, kBlockBytes>(ring, tiles_before, count, first_band, issued);
    }
  }

 private:
  template <class Input, int kRowBytes, class Ring, class Callback>
  KEEL_DEVICE void multiply_as(const Ring& ring, int tiles_before, int count, int first_band, const Callback& issued) {
    constexpr int kStep = blocks_per_step(Ring::kRows, kColumns);
    // A narrow wgmma takes longer to finish than to issue, so a lone warpgroup sums every other one apart.
    constexpr bool kTwoChains = Ring::kRows == 64 && kColumns <= 96;
    Sum<T> other[1][kColumns / 2];
    const int stages = ring.params.stages.value;
    InputWalk<Ring, kRowBytes> input(ring, first_band, tiles_before);
    const uint64_t weights = describe<kRowBytes>(ring.weights(0));
    Cursor cursor = Cursor::after(tiles_before * count, ring.params.stages);
    Cursor oldest = cursor;

    const auto start_block = [&](bool add) {
      const uint64_t a = input.next(cursor.stage);
      const uint64_t b = moved(weights, cursor.stage * (Ring::kStageBytes / 16));
      Barrier::wait(ring.barriers().full + cursor.stage, cursor.phase);
      cursor.advance(stages);
      return [&, a, b, add] {
#pragma unroll
        for (int i = 0; i < kRowBytes / 32 * kBands; ++i) {
          const int band = i % kBands;
          const int piece = i / kBands * 2;
          const bool is_other = kTwoChains && i % 2 == 1;
          wgmma<Input, kColumns>(is_other ? other[0] : sums[band], moved(a, band * input.band_pieces() + piece),
                                 moved(b, piece), add || piece > (is_other ? 2 : 0));
        }
      };
    };
    const auto issue = [](const auto&... blocks) {
      cute::warpgroup_arrive();
      (blocks(), ...);
      cute::warpgroup_commit_batch();
    };
    const auto retire = [&] {
      ring.release(oldest.stage);
      oldest.advance(stages);
      input.retire();
    };

    // Each step retires the one before it; an odd block goes first.
    int block = count % kStep;
    if (block > 0) issue(start_block(false));
#pragma unroll 1
    for (; block < count; block += kStep) {
      const auto first = start_block(block > 0);
      if constexpr (kStep == 1) {
        issue(first);
      } else {
        issue(first, start_block(true));
      }
      cute::warpgroup_wait<1>();
      if (block > 0) retire();
      if (kStep > 1 && block > 1) retire();
    }
    issued();
    cute::warpgroup_wait<0>();
    retire();
    if (kStep > 1 && count > 1) retire();
    pin(sums);
    if constexpr (kTwoChains) {
      pin(other);
#pragma unroll
      for (int i = 0; i < kColumns / 2; ++i) sums[0][i] += other[0][i];
    }
  }
};

}  // namespace keel::cuda::product
