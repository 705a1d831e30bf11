// Hopper products in which each block works through many tiles, for outputs of the operands' size whose rows are
// multiples of 16 bytes. The loads run ahead across tiles. With two teams, one multiplies while the other finishes its
// tile.
#pragma once

#include <cutlass/arch/reg_reconfig.h>

#include "backends/cuda/kernels/product/chunks.cuh"
#include "backends/cuda/kernels/product/consumer.cuh"
#include "backends/cuda/kernels/product/producer.cuh"
#include "backends/cuda/kernels/product/row_steps.cuh"
#include "backends/cuda/kernels/product/variants.h"

namespace keel::cuda::product {

// One warp's epilogue. Each chunk of the residual arrives in a slot of shared memory by TMA, is replaced there by the
// results, and leaves by TMA, which also clips it to the output. The slots are refilled in rounds.
template <class T, int kBands, int kColumns, int kWidth, bool kPatches>
class ChunkWriter {
 public:
  // `memory` holds the slots of all the `warps`, and then their tables.
  KEEL_DEVICE ChunkWriter(const HopperParams& params, char* memory, uint64_t* barriers, int warp, int warps)
      : params_(params),
        slots_(memory + warp * params.slots * kChunkBytes),
        arrived_(barriers + warp),
        chunks_(params.output, memory + warps * params.slots * kChunkBytes + warp * table_bytes(sizeof(T), kColumns)) {}

  // Starts to load the bias and the residual. `corner` is that of this warp's first 16 rows.
  KEEL_DEVICE void prepare(const Tile& corner) {
    corner_ = corner;
    chunks_.prepare(corner);
    if (!has_residual() || !cute::elect_one_sync()) return;
    request_residual(0);
    if (is_enlarged()) return;
#pragma unroll 1
    for (int chunk = params_.slots; chunk < kChunks; ++chunk) {
      locate_chunk(chunk, [&](auto... at) { cute::SM90_TMA_LOAD::PREFETCH::copy(&params_.residual, at...); });
    }
  }

  // After prepare(). It waits for its loads.
  KEEL_DEVICE void find_row_scales() {
#pragma unroll
    for (int band = 0; band < kBands; ++band)
      row_scales_[band] = params_.output.scale * row_scale(params_.output, corner_.row + 64 * band + threadIdx.x % 16);
  }

  KEEL_DEVICE void write(const Sum<T> (&sums)[kBands][kColumns / 2]) {
    chunks_.begin();
#pragma unroll 1
    for (int chunk = 0, slot = 0; chunk < kChunks; ++chunk) {
      char* memory = slots_ + slot * kChunkBytes;
#pragma unroll 1
      for (int column = 0; column < kWidth; column += kStep) {
        const bool opens_round = slot == 0 && column == 0;
        float values[kStep / 2];
        select<0, kBands * kColumns / kStep>((chunk * kWidth + column) / kStep, sums, values);
        chunks_.round(values);
        if (has_residual()) {
          if (opens_round) Barrier::wait(arrived_, phase_++ & 1);
          if (!has_late_residual<T>(params_.output)) chunks_.add_residual(memory, column, values);
        }
        chunks_.apply_activation(values);
        if constexpr (sizeof(T) > 1) {
          if (has_late_residual<T>(params_.output)) chunks_.meet_late(memory, values);
        }
        if constexpr (kHasRowSteps) {
          const int top = corner_.row + chunk / kAcross * 64;
          const int left = corner_.column + chunk % kAcross * kWidth + column;
          rotate_fragments(params_.output.rows, top, left, values);
          sum_fragments(params_.output, top, left, values);
        }
        if (opens_round && !has_residual()) drain();
        chunks_.put(memory, column, values);
      }
      cute::tma_store_fence();
      __syncwarp();
      slot = slot + 1 == params_.slots ? 0 : slot + 1;
      if (cute::elect_one_sync()) {
        locate_chunk(chunk, [&](auto... at) { cute::SM90_TMA_STORE::copy(&params_.y, memory, at...); });
        cute::tma_store_arrive();
        if (slot == 0 && chunk + 1 < kChunks && has_residual()) request_residual(chunk + 1);
      }
      __syncwarp();
    }
  }

  // Waits until the stores have read their slots.
  KEEL_DEVICE static void drain() {
    cute::tma_store_wait<0>();
    __syncwarp();
  }

 private:
  // Nothing usually reads a residual again, so it should not push the results out of the L2 cache.
  static constexpr auto kLastUse = static_cast<uint64_t>(cute::TMA::CacheHintSm90::EVICT_FIRST);
  static constexpr int kStep = Chunks<T, kColumns, kWidth>::kStep;
  static constexpr int kAcross = kColumns / kWidth;
  static constexpr int kChunks = kBands * kAcross;
  static constexpr int kChunkBytes = 16 * kWidth * sizeof(T);

  KEEL_DEVICE bool has_residual() const { return params_.output.residual != nullptr; }
  KEEL_DEVICE bool is_enlarged() const {
    return sizeof(T) > 1 && !kPatches && params_.output.enlargement.source_width > 0;
  }

  // Calls `transfer` with the chunk's coordinates in the maps of y and the residual.
  template <class Transfer>
  KEEL_DEVICE void locate_chunk(int chunk, const Transfer& transfer) const {
    const int row = corner_.row + chunk / kAcross * 64;
    const int column = corner_.column + chunk % kAcross * kWidth;
    if constexpr (kPatches) {
      const Corner at = window_corner(row / 64, params_.height, params_.width);
      transfer(column, at.x + params_.width.pad, at.y + params_.height.pad + row % 64 / kPatchSide, at.image,
               corner_.group);
    } else {
      transfer(column, row, corner_.group);
    }
  }

  KEEL_DEVICE void request_residual(int first) const {
    const int count = min(params_.slots, kChunks - first);
    cute::tma_store_wait<0>();
    Barrier::arrive_and_expect_tx(arrived_, count * kChunkBytes);
#pragma unroll 1
    for (int slot = 0; slot < count; ++slot) {
      if (is_enlarged()) {
        request_enlarged(first + slot, slots_ + slot * kChunkBytes);
        continue;
      }
      locate_chunk(first + slot, [&](auto... at) {
        cute::SM90_TMA_LOAD::copy(&params_.residual, arrived_, kLastUse, slots_ + slot * kChunkBytes, at...);
      });
    }
  }

  KEEL_DEVICE void request_enlarged(int chunk, char* slot) const {
    constexpr auto kUsedAgain = static_cast<uint64_t>(cute::TMA::CacheHintSm90::EVICT_NORMAL);
    const Enlargement& enlargement = params_.output.enlargement;
    locate_chunk(chunk, [&](int column, int row, auto...) {
#pragma unroll 1
      for (int i = 0; i < 16; i += enlargement.run) {
        cute::SM90_TMA_LOAD::copy(&params_.residual, arrived_, kUsedAgain, slot + i * (kChunkBytes / 16), column, 0,
                                  source_row(row + i, enlargement));
      }
    });
  }

  // Scales the sums of one step and adds the bias. Branching on the step keeps the sums in registers without a copy of
  // the rest of the epilogue for each.
  template <int kBegin, int kEnd>
  KEEL_DEVICE void select(unsigned step, const Sum<T> (&sums)[kBands][kColumns / 2], float (&values)[kStep / 2]) const {
    if constexpr (kEnd - kBegin > 1) {
      constexpr int kMiddle = (kBegin + kEnd) / 2;
      if (step < kMiddle) return select<kBegin, kMiddle>(step, sums, values);
      select<kMiddle, kEnd>(step, sums, values);
    } else {
      constexpr int kIndex = kBegin % (kColumns / kStep);
      constexpr int kBand = kBegin / (kColumns / kStep);
      chunks_.template scale<kIndex>(sums[kBand] + kIndex * (kStep / 2), factors(row_scales_[kBand]), values);
    }
  }

  // Those of a lane's two rows, when each lane has the scale of one.
  KEEL_DEVICE float2 factors(float scale) const {
    if constexpr (!kHasRowSteps) return {params_.output.scale, params_.output.scale};
    const int row = threadIdx.x % 32 / 4;
    return {__shfl_sync(~0U, scale, row), __shfl_sync(~0U, scale, row + 8)};
  }

  const HopperParams& params_;
  char* slots_;
  uint64_t* arrived_;
  Chunks<T, kColumns, kWidth> chunks_;
  int phase_ = 0;
  Tile corner_ = {};
  float row_scales_[kBands] = {};
};

// The tiles of one block: every stride()-th of the grid, from first().
template <int kRows, int kColumns>
struct Schedule {
  const HopperParams& params;

  KEEL_DEVICE int first() const { return params.sharing == Sharing::None ? blockIdx.x : blockIdx.x / 2; }
  KEEL_DEVICE int stride() const { return params.sharing == Sharing::None ? gridDim.x : gridDim.x / 2; }

  KEEL_DEVICE Tile tile(int index) const {
    Tile tile = locate(params.backward ? params.tiles - 1 - index : index, params.grid, kRows, kColumns);
    if (params.sharing == Sharing::Weights) tile.row = 2 * tile.row + blockIdx.x % 2 * kRows;
    if (params.sharing == Sharing::Input) tile.column = 2 * tile.column + blockIdx.x % 2 * kColumns;
    return tile;
  }
};

template <class T, class Ring>
KEEL_DEVICE void load_tiles(const Ring& ring, Sharing operand) {
  const Schedule<Ring::kRows, Ring::kColumns> schedule{ring.params};
  Producer<T, Ring> producer(ring, operand);
#pragma unroll 1
  for (int index = schedule.first(); index < ring.params.tiles; index += schedule.stride()) {
    producer.load(schedule.tile(index), 0, ring.params.blocks);
  }
  producer.close();
}

template <class T, int kWarpgroups, int kTeams, int kChunk, class Ring>
KEEL_DEVICE void compute_tiles(const Ring& ring, int warp) {
  using cutlass::arch::NamedBarrier;
  constexpr int kBands = Ring::kRows / kWarpgroups / 64;
  constexpr int kThreads = 128 * kWarpgroups * kTeams;
  // Where no other team or block keeps the tensor cores busy, the rows' sums are loaded behind the tile's last wgmma.
  constexpr bool kScalesLate = kTeams == 1 && kWarpgroups > 1;
  const HopperParams& params = ring.params;
  const Schedule<Ring::kRows, Ring::kColumns> schedule{params};
  const int team = kTeams == 1 ? 0 : warp / 4 / kWarpgroups;
  const int first_band = warp / 4 % kWarpgroups * kBands;
  ChunkWriter<T, kBands, Ring::kColumns, kChunk, Ring::kPatches> writer(params, ring.end(), ring.barriers().epilogue,
                                                                        warp, kThreads / 32);
  if (warp == 2 && cute::elect_one_sync()) {
    prefetch_map(params.y);
    if (params.output.residual != nullptr) prefetch_map(params.residual);
    if constexpr (!Ring::kPatches) warm_weights<T>(params, schedule.tile(schedule.first()), 0, params.blocks);
  }
  __syncwarp();
  begin_kernel();

#pragma unroll 1
  for (int turn = team;; turn += kTeams) {
    const int index = schedule.first() + turn * schedule.stride();
    if (index >= params.tiles) break;
    const Tile tile = schedule.tile(index);
    writer.prepare({tile.group, tile.row + first_band * 64 + warp % 4 * 16, tile.column});
    __syncwarp();
    if constexpr (kHasRowSteps && !kScalesLate) writer.find_row_scales();

    // The teams take the ring strictly in turn, since a barrier's phase tells only two laps apart.
    if (kTeams > 1 && turn > 0) NamedBarrier::sync(kThreads, team);
    Accumulators<T, kBands, Ring::kColumns> accumulators;
    accumulators.multiply(ring, turn, params.blocks, first_band, [&] {
      if (kTeams > 1 && index + schedule.stride() < params.tiles) NamedBarrier::arrive(kThreads, team ^ 1);
      if constexpr (kHasRowSteps && kScalesLate) writer.find_row_scales();
    });
    writer.write(accumulators.sums);
  }
  writer.drain();
}

template <class T, int kRows, int kColumns, int kWarpgroups, int kTeams, int kChunk, bool kPatches>
KEEL_DEVICE void stream_product(const HopperParams& params) {
  constexpr int kWarps = 4 * kWarpgroups * kTeams;
  constexpr bool kTrades = trades_registers(kRows * kColumns, kWarpgroups, kTeams);
  extern __shared__ __align__(1024) char shared[];
  Ring<kRows, kColumns, kPatches> ring{params, shared};
  ring.initialise(4 * kWarpgroups);
  const int warp = warp_index();
  if (warp >= kWarps) {
    if constexpr (kTrades) cutlass::arch::warpgroup_reg_dealloc<kWarps == 8 ? 24 : 32>();
    if (warp < kWarps + 2 && cute::elect_one_sync())
      load_tiles<T>(ring, warp == kWarps ? Sharing::Input : Sharing::Weights);
  } else {
    if constexpr (kTrades) cutlass::arch::warpgroup_reg_alloc<kWarps == 8 ? 240 : 160>();
    compute_tiles<T, kWarpgroups, kTeams, kChunk>(ring, warp);
  }
}

}  // namespace keel::cuda::product

#define KEEL_DEFINE_STREAMING(family, patches, type, rows, columns, warpgroups, teams, chunk)    \
  extern "C" __global__ void __launch_bounds__(stream_threads(rows* columns, warpgroups, teams), \
                                               stream_residents(rows* columns, teams))           \
      family##teams##_##type##_##rows##x##columns(const __grid_constant__ HopperParams params) { \
    stream_product<type, rows, columns, warpgroups, teams, chunk, patches>(params);              \
  }
#define KEEL_DEFINE_STREAM(...) KEEL_DEFINE_STREAMING(stream, false, __VA_ARGS__)
#define KEEL_DEFINE_PATCH(...) KEEL_DEFINE_STREAMING(patch, true, __VA_ARGS__)
