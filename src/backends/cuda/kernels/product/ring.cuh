// The shared memory of the Hopper kernels: a ring of stages that two threads fill through TMA and that warpgroups
// multiply with wgmma. It holds the barriers, then the stages, each a block of a and then one of b.
//
// A convolution in patches keeps a in a second ring instead. Each 64 rows of its tile are 8 x 8 pixels, and a slab
// holds one block of channels of all the pixels under their windows, so that every tap reads the same slab.
#pragma once

#include <cutlass/arch/barrier.h>

#include <cute/arch/cluster_sm90.hpp>
#include <cute/arch/copy_sm75.hpp>
#include <cute/arch/copy_sm90.hpp>

#include "backends/cuda/kernels/product/elements.cuh"

namespace keel::cuda::product {

using Barrier = cutlass::arch::ClusterTransactionBarrier;
constexpr auto kCacheHint = static_cast<uint64_t>(cute::TMA::CacheHintSm90::EVICT_NORMAL);

struct Barriers {
  uint64_t full[kMaxStages];
  uint64_t empty[kMaxStages];
  uint64_t slab_full[kMaxSlabs];
  uint64_t slab_empty[kMaxSlabs];
  uint64_t epilogue[16];  // one for each warp
};
static_assert(sizeof(Barriers) <= kBarrierBytes);

KEEL_DEVICE void prefetch_map(const TensorMap& map) {
  cute::prefetch_tma_descriptor(reinterpret_cast<const cute::TmaDescriptor*>(&map));
}

// A position in the ring.
struct Cursor {
  int stage = 0;
  int phase = 0;

  KEEL_DEVICE static Cursor after(int steps, const Divisor& stages) {
    const auto [lap, stage] = divide(steps, stages);
    return {stage, lap & 1};
  }

  KEEL_DEVICE void advance(int stages) {
    if (++stage < stages) return;
    stage = 0;
    phase ^= 1;
  }
};

template <int kTileRows, int kTileColumns, bool kInPatches = false>
struct Ring {
  static constexpr int kRows = kTileRows;
  static constexpr int kColumns = kTileColumns;
  static constexpr bool kPatches = kInPatches;
  static constexpr int kInputBytes = kPatches ? 0 : kRows * kBlockBytes;
  static constexpr int kStageBytes = kInputBytes + kColumns * kBlockBytes;

  const HopperParams& params;
  char* shared;
  // The block of the cluster that this lane tells when a stage is free, or -1.
  int listener = -1;

  KEEL_DEVICE Barriers& barriers() const { return *reinterpret_cast<Barriers*>(shared); }
  KEEL_DEVICE char* input(int stage) const { return shared + kBarrierBytes + stage * kStageBytes; }
  KEEL_DEVICE char* weights(int stage) const { return input(stage) + kInputBytes; }
  KEEL_DEVICE char* slab(int stage, int patch) const {
    return input(params.stages.value) + (stage * (kRows / 64) + patch) * params.slabs.spacing;
  }
  KEEL_DEVICE char* end() const { return kPatches ? slab(params.slabs.stages.value, 0) : input(params.stages.value); }
  KEEL_DEVICE bool paired() const { return params.sharing != Sharing::None; }

  // Every thread calls this once. `readers` is the number of warps of this block that read each stage.
  KEEL_DEVICE void initialise(int readers) {
    const int lane = threadIdx.x % 32;
    // The shuffle keeps the compiler from reading the slow rank register again at each use.
    listener =
        __shfl_sync(~0U, lane < (paired() ? 2 : 1) ? static_cast<int>(cute::block_rank_in_cluster()) ^ lane : -1, lane);
    // The lanes of a warp would initialise barriers one after another, so the warps share the work instead.
    const int warp = warp_index();
    if (cute::elect_one_sync()) {
      Barrier::init(barriers().epilogue + warp, 1);
      if (kPatches && warp < kMaxSlabs) {
        Barrier::init(barriers().slab_full + warp, 1);
        Barrier::init(barriers().slab_empty + warp, readers);
      }
#pragma unroll 1
      for (int stage = warp; stage < params.stages.value; stage += blockDim.x / 32) {
        Barrier::init(barriers().full + stage, kPatches ? 1 : 2);
        Barrier::init(barriers().empty + stage, paired() ? 2 * readers : readers);
      }
    }
    cutlass::arch::fence_barrier_init();
    __syncthreads();

    if (paired() || params.parts.value > 1) {
      cute::cluster_arrive_relaxed();
      cute::cluster_wait();
    }
  }

  // A warp has read a stage. The other block of a pair also writes to it, and so is told too.
  KEEL_DEVICE void release(int stage) const { Barrier::arrive(barriers().empty + stage, listener, listener >= 0); }
};

}  // namespace keel::cuda::product
