// The main loop of the Hopper kernels. One thread feeds a ring of shared-memory stages through TMA, and warpgroups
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
      Barrier::init(barriers().full + threadIdx.x, 1);
      Barrier::init(barriers().empty + threadIdx.x, paired() ? 2 * readers : readers);
    }
    if (threadIdx.x < 16) Barrier::init(barriers().residual + threadIdx.x, 1);
    if (threadIdx.x == 32) {
      cute::prefetch_tma_descriptor(reinterpret_cast<const cute::TmaDescriptor*>(&params.b));
      cute::prefetch_tma_descriptor(reinterpret_cast<const cute::TmaDescriptor*>(&params.a));
    }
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
    if (paired()) {
      Barrier::arrive(barriers().empty + stage, lane, lane < 2);
    } else if (lane == 0) {
      Barrier::arrive(barriers().empty + stage);
    }
  }

  static constexpr int kStageBytes = (kRows + kColumns) * kBlockBytes;
};

// The loading thread.
template <class T, int kRows, int kColumns>
class Producer {
 public:
  KEEL_DEVICE explicit Producer(const Ring<kRows, kColumns>& ring) : ring_(ring), params_(ring.params) {}

  // Loads the first blocks of this thread's work, and waits for the kernel before. Constant weights go ahead of that.
  KEEL_DEVICE void open(const Tile& tile, int first, int count) {
    const int early = min(count, params_.stages.value);
    aim(tile);
    if (!params_.constant_weights) begin_kernel();
    Position position = seek(first);
#pragma unroll 1
    for (int stage = 0; stage < early; ++stage, step(position)) {
      expect(stage);
      load_weights(stage, position);
    }
    if (tile.row == 0) warm_weights(position, min(count - early, params_.warmed));
    position = seek(first);
    if (params_.constant_weights) begin_kernel();
#pragma unroll 1
    for (int stage = 0; stage < early; ++stage, step(position)) {
      load_input(stage, position);
      cursor_.advance(params_.stages.value);
    }
    feed(position, count - early);
  }

  KEEL_DEVICE void load(const Tile& tile) {
    aim(tile);
    feed({}, params_.blocks);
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

  // A block of k.
  struct Position {
    int channel = 0;
    int tap = 0;
  };

  KEEL_DEVICE Position seek(int block) const {
    const auto [tap, index] = divide(block, params_.blocks_per_tap);
    return {index * kDepth, tap};
  }

  KEEL_DEVICE void step(Position& position) const {
    position.channel += kDepth;
    if (position.channel == params_.blocks_per_tap.value * kDepth) position = {0, position.tap + 1};
  }

  // The first row of an operand's block that this thread loads.
  KEEL_DEVICE int share(Sharing operand, int rows) const {
    return params_.sharing == operand ? blockIdx.x % 2 * (rows / 2) : 0;
  }

  KEEL_DEVICE void aim(const Tile& tile) {
    tile_ = {tile.group, tile.row + share(Sharing::Input, kRows), tile.column + share(Sharing::Weights, kColumns)};
    if (params_.im2col) corner_ = window_corner(tile_.row, params_.height, params_.width);
  }

  KEEL_DEVICE uint64_t* full(int stage) const { return ring_.barriers().full + stage; }
  KEEL_DEVICE void expect(int stage) const { Barrier::arrive_and_expect_tx(full(stage), ring_.kStageBytes); }
  KEEL_DEVICE void await_free_stage() const {
    Barrier::wait(ring_.barriers().empty + cursor_.stage, cursor_.phase ^ 1);
  }

  KEEL_DEVICE void feed(Position position, int count) {
#pragma unroll 1
    for (; count > 0; --count, step(position), cursor_.advance(params_.stages.value)) {
      await_free_stage();
      expect(cursor_.stage);
      load_input(cursor_.stage, position);
      load_weights(cursor_.stage, position);
    }
  }

  KEEL_DEVICE void load_input(int stage, const Position& at) const {
    char* to = ring_.input(stage) + share(Sharing::Input, kRows) * kBlockBytes;
    const bool for_both = params_.sharing == Sharing::Input;
    const int group = tile_.group * params_.a_group_step;
    const void* map = &params_.a;
    if (params_.im2col) {
      const auto [tap_y, tap_x] = divide(at.tap, params_.width.taps);
      const auto dx = static_cast<uint16_t>(tap_x * params_.width.dilation);
      const auto dy = static_cast<uint16_t>(tap_y * params_.height.dilation);
      const auto [image, y, x] = corner_;
      if (for_both) {
        cute::SM90_TMA_LOAD_IM2COL_MULTICAST_4D::copy(map, full(stage), kBothBlocks, to, group + at.channel, x, y,
                                                      image, dx, dy);
      } else {
        cute::SM90_TMA_LOAD_IM2COL_4D::copy(map, full(stage), to, group + at.channel, x, y, image, dx, dy);
      }
    } else if (for_both) {
      cute::SM90_TMA_LOAD_MULTICAST_3D::copy(map, full(stage), kBothBlocks, kCacheHint, to, at.channel, tile_.row,
                                             group);
    } else {
      cute::SM90_TMA_LOAD_3D::copy(map, full(stage), kCacheHint, to, at.channel, tile_.row, group);
    }
  }

  KEEL_DEVICE void load_weights(int stage, const Position& at) const {
    char* to = ring_.weights(stage) + share(Sharing::Weights, kColumns) * kBlockBytes;
    const int group = tile_.group * params_.b_group_step;
    if (params_.sharing == Sharing::Weights) {
      cute::SM90_TMA_LOAD_MULTICAST_4D::copy(&params_.b, full(stage), kBothBlocks, kCacheHint, to, at.channel,
                                             tile_.column, at.tap, group);
    } else {
      cute::SM90_TMA_LOAD_4D::copy(&params_.b, full(stage), kCacheHint, to, at.channel, tile_.column, at.tap, group);
    }
  }

  KEEL_DEVICE void warm_weights(Position at, int count) const {
#pragma unroll 1
    for (; count > 0; --count, step(at)) {
      cute::SM90_TMA_LOAD_4D::PREFETCH::copy(&params_.b, at.channel, tile_.column, at.tap,
                                             tile_.group * params_.b_group_step);
    }
  }

  Ring<kRows, kColumns> ring_;
  const HopperParams& params_;
  Cursor cursor_;
  Tile tile_ = {};
  Corner corner_ = {};
};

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
