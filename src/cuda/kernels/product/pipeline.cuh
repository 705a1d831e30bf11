// The main loop of the Hopper kernels. Two threads feed a ring of shared-memory stages through TMA, and warpgroups
// multiply them with wgmma. Shared memory holds the barriers, then the stages, each a block of a and then one of b.
#pragma once

#include <cutlass/arch/barrier.h>

#include <cute/arch/cluster_sm90.hpp>
#include <cute/arch/copy_sm75.hpp>
#include <cute/arch/copy_sm90.hpp>
#include <cute/arch/mma_sm90_gmma.hpp>
#include <utility>

#include "cuda/kernels/product/elements.cuh"

namespace keel::cuda::product {

using Barrier = cutlass::arch::ClusterTransactionBarrier;
constexpr auto kCacheHint = static_cast<uint64_t>(cute::TMA::CacheHintSm90::EVICT_NORMAL);

struct Barriers {
  uint64_t full[kMaxStages];
  uint64_t empty[kMaxStages];
  uint64_t residual[16];  // one for each multiplying warp
};
static_assert(sizeof(Barriers) <= kBarrierBytes);

KEEL_DEVICE void prefetch_map(const TensorMap& map) {
  cute::prefetch_tma_descriptor(reinterpret_cast<const cute::TmaDescriptor*>(&map));
}

// A position in the ring.
struct Cursor {
  int stage = 0;
  int phase = 0;

  KEEL_DEVICE void advance(int stages) {
    if (++stage < stages) return;
    stage = 0;
    phase ^= 1;
  }
};

// The same in every lane, in a way that the compiler can see.
KEEL_DEVICE int warp_index() { return __shfl_sync(~0U, threadIdx.x / 32, 0); }

template <int kRows, int kColumns>
struct Ring {
  const HopperParams& params;
  char* shared;

  KEEL_DEVICE Barriers& barriers() const { return *reinterpret_cast<Barriers*>(shared); }
  KEEL_DEVICE char* input(int stage) const { return shared + kBarrierBytes + stage * kStageBytes; }
  KEEL_DEVICE char* weights(int stage) const { return input(stage) + kRows * kBlockBytes; }
  KEEL_DEVICE bool paired() const { return params.sharing != Sharing::None; }

  // Every thread calls this once. `readers` is the number of warps of this block that read each stage.
  KEEL_DEVICE void initialise(int readers) const {
    if (threadIdx.x < params.stages.value) {
      Barrier::init(barriers().full + threadIdx.x, 2);
      Barrier::init(barriers().empty + threadIdx.x, paired() ? 2 * readers : readers);
    }
    if (threadIdx.x < 16) Barrier::init(barriers().residual + threadIdx.x, 1);
    cutlass::arch::fence_barrier_init();
    __syncthreads();
    if (paired()) {
      cute::cluster_arrive_relaxed();
      cute::cluster_wait();
    }
  }

  // A warp has read a stage. The other block of a pair also writes to it, and so is told too.
  KEEL_DEVICE void release(int stage) const {
    const int lane = threadIdx.x % 32;
    Barrier::arrive(barriers().empty + stage, cute::block_rank_in_cluster() ^ (lane & 1), lane < (paired() ? 2 : 1));
  }

  static constexpr int kStageBytes = (kRows + kColumns) * kBlockBytes;
};

// A thread that loads one operand. The loops are kept short, since their latency bounds the rate of small tiles.
template <class T, int kRows, int kColumns>
class Producer {
 public:
  // Waits for the kernel before, unless this thread loads constant weights.
  KEEL_DEVICE Producer(const Ring<kRows, kColumns>& ring, Sharing operand)
      : ring_(ring), params_(ring.params), operand_(operand) {
    const bool is_input = operand == Sharing::Input;
    prefetch_map(is_input ? params_.a : params_.b);
    if (is_input || !params_.constant_weights) begin_kernel();
  }

  // Loads `count` blocks of k from `first`.
  KEEL_DEVICE void load(const Tile& tile, int first, int count) {
    if (operand_ == Sharing::Input) {
      load_input(tile, first, count);
    } else {
      load_weights(tile, first, count);
    }
  }

  // The other block of a pair signals this one's barriers, which must exist until it has.
  KEEL_DEVICE void close() {
    if (!ring_.paired()) return;
#pragma unroll 1
    for (int i = 0; i < params_.stages.value; ++i, cursor_.advance(params_.stages.value)) await_free_stage();
  }

 private:
  static constexpr int kDepth = kBlockBytes / sizeof(T);
  static constexpr uint16_t kBothBlocks = 3;

  KEEL_DEVICE bool for_both() const { return params_.sharing == operand_; }
  // The first of the operand's `rows` that this thread loads.
  KEEL_DEVICE int share(int rows) const { return for_both() ? blockIdx.x % 2 * (rows / 2) : 0; }

  KEEL_DEVICE void await_free_stage() const {
    Barrier::wait(ring_.barriers().empty + cursor_.stage, cursor_.phase ^ 1);
  }

  // Calls `copy(barrier, destination, channel, tap)` for each block. `to` is the destination in stage 0.
  template <class Copy>
  KEEL_DEVICE void feed(char* to, int rows, int first, int count, const Copy& copy) {
    const Division start = divide(first, params_.blocks_per_tap);
    const int end = params_.blocks_per_tap.value * kDepth;
#pragma unroll 1
    for (int tap = start.quotient, channel = start.remainder * kDepth; count > 0; ++tap, channel = 0) {
      const int stop = min(end, channel + min(count, params_.blocks_per_tap.value) * kDepth);
      count -= (stop - channel) / kDepth;
#pragma unroll 1
      do {
        uint64_t* full = ring_.barriers().full + cursor_.stage;
        await_free_stage();
        Barrier::arrive_and_expect_tx(full, rows * kBlockBytes);
        copy(full, to + cursor_.stage * ring_.kStageBytes, channel, tap);
        cursor_.advance(params_.stages.value);
        channel += kDepth;
      } while (channel < stop);
    }
  }

  KEEL_DEVICE void load_input(const Tile& tile, int first, int count) {
    const void* map = &params_.a;
    const int row = tile.row + share(kRows);
    const int group = tile.group * params_.a_group_step;
    const auto run = [&](const auto& copy) {
      feed(ring_.input(0) + share(kRows) * kBlockBytes, kRows, first, count, copy);
    };
    if (params_.im2col) {
      const Corner at = window_corner(row, params_.height, params_.width);
      run([&](uint64_t* full, char* to, int channel, int tap) {
        const auto [tap_y, tap_x] = divide(tap, params_.width.taps);
        const auto dx = static_cast<uint16_t>(tap_x * params_.width.dilation);
        const auto dy = static_cast<uint16_t>(tap_y * params_.height.dilation);
        if (for_both()) {
          cute::SM90_TMA_LOAD_IM2COL_MULTICAST_4D::copy(map, full, kBothBlocks, to, group + channel, at.x, at.y,
                                                        at.image, dx, dy);
        } else {
          cute::SM90_TMA_LOAD_IM2COL_4D::copy(map, full, to, group + channel, at.x, at.y, at.image, dx, dy);
        }
      });
    } else if (for_both()) {
      run([&](uint64_t* full, char* to, int channel, int) {
        cute::SM90_TMA_LOAD_MULTICAST_3D::copy(map, full, kBothBlocks, kCacheHint, to, channel, row, group);
      });
    } else {
      run([&](uint64_t* full, char* to, int channel, int) {
        cute::SM90_TMA_LOAD_3D::copy(map, full, kCacheHint, to, channel, row, group);
      });
    }
  }

  KEEL_DEVICE void load_weights(const Tile& tile, int first, int count) {
    const void* map = &params_.b;
    const int column = tile.column + share(kColumns);
    const int group = tile.group * params_.b_group_step;
    const auto run = [&](const auto& copy) {
      feed(ring_.weights(0) + share(kColumns) * kBlockBytes, kColumns, first, count, copy);
    };
    if (for_both()) {
      run([&](uint64_t* full, char* to, int channel, int tap) {
        cute::SM90_TMA_LOAD_MULTICAST_4D::copy(map, full, kBothBlocks, kCacheHint, to, channel, column, tap, group);
      });
    } else {
      run([&](uint64_t* full, char* to, int channel, int tap) {
        cute::SM90_TMA_LOAD_4D::copy(map, full, kCacheHint, to, channel, column, tap, group);
      });
    }
  }

  Ring<kRows, kColumns> ring_;
  const HopperParams& params_;
  Sharing operand_;
  Cursor cursor_;
};

// Brings weights that do not fit the ring into the L2 cache, while the kernel before still runs. One thread calls it.
template <class T>
KEEL_DEVICE void warm_weights(const HopperParams& params, const Tile& tile, int first, int count) {
  if (tile.row != 0) return;
#pragma unroll 1
  for (int block = params.stages.value; block < min(count, params.stages.value + params.warmed); ++block) {
    const auto [tap, index] = divide(first + block, params.blocks_per_tap);
    cute::SM90_TMA_LOAD_4D::PREFETCH::copy(&params.b, index * (kBlockBytes / sizeof(T)), tile.column, tap,
                                           tile.group * params.b_group_step);
  }
}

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

// A warpgroup's sums for kBands bands of 64 rows. In each band a warp holds 16 rows, as 16 x 8 fragments.
template <class T, int kBands, int kColumns>
struct Accumulators {
  float sums[kBands][kColumns / 2];

  // Sets the sums to the product of `count` > 0 blocks, from `first_row` of the tile. Calls `issued` as soon as the
  // tensor cores have all of that work.
  template <int kRows, class Callback>
  KEEL_DEVICE void multiply(const Ring<kRows, kColumns>& ring, Cursor cursor, int count, int first_row,
                            const Callback& issued) {
    int previous = 0;
#pragma unroll 1
    for (int block = 0; block < count; ++block) {
      const uint64_t a = describe(ring.input(cursor.stage) + first_row * kBlockBytes);
      const uint64_t b = describe(ring.weights(cursor.stage));
      Barrier::wait(ring.barriers().full + cursor.stage, cursor.phase);
      cute::warpgroup_arrive();
#pragma unroll
      for (int piece = 0; piece < 8; piece += 2) {
#pragma unroll
        for (int band = 0; band < kBands; ++band) {
          issue(a + band * 64 * 8 + piece, b + piece, sums[band], block > 0 || piece > 0,
                std::make_index_sequence<kColumns / 2>{});
        }
      }
      cute::warpgroup_commit_batch();
      cute::warpgroup_wait<1>();
      if (block > 0) ring.release(previous);
      previous = cursor.stage;
      cursor.advance(ring.params.stages.value);
    }
    issued();
    cute::warpgroup_wait<0>();
    ring.release(previous);
#pragma unroll
    for (auto& band : sums) {
#pragma unroll
      for (float& sum : band) cute::warpgroup_fence_operand(sum);
    }
  }

 private:
  // A matrix descriptor: the address in 16-byte units, 1024 bytes from one 8 rows to the next, and 128-byte swizzling.
  KEEL_DEVICE static uint64_t describe(const char* block) {
    constexpr uint64_t kLayout = (uint64_t{1} << 16) | (uint64_t{64} << 32) | (uint64_t{1} << 62);
    return kLayout | ((cute::cast_smem_ptr_to_uint(block) & 0x3ffff) >> 4);
  }

  template <size_t... kIndex>
  KEEL_DEVICE static void issue(uint64_t a, uint64_t b, float* band, bool add, std::index_sequence<kIndex...>) {
    WgmmaAtom<T, kColumns>::fma(a, b, band[kIndex]..., static_cast<cute::SM90::GMMA::ScaleOut>(add));
  }
};

}  // namespace keel::cuda::product
