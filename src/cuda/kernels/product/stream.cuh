// Hopper products in which each block works through many tiles, for 16-bit outputs whose n is a multiple of 8.
// The loads run ahead across tiles. With two teams, one multiplies while the other finishes its tile.
#pragma once

#include <cutlass/arch/reg_reconfig.h>

#include "cuda/kernels/product/activation.cuh"
#include "cuda/kernels/product/consumer.cuh"
#include "cuda/kernels/product/producer.cuh"
#include "cuda/kernels/product/variants.h"

namespace keel::cuda::product {

// One warp's epilogue. Each chunk of the residual arrives in a slot of shared memory by TMA, is replaced there by the
// results, and leaves by TMA, which also clips it to the output. The slots are refilled in rounds.
template <class T, int kBands, int kColumns, int kWidth, bool kPatches>
class ChunkWriter {
 public:
  KEEL_DEVICE ChunkWriter(const HopperParams& params, char* all_slots, uint64_t* barriers, int warp)
      : params_(params), slots_(all_slots + warp * params.slots * kChunkBytes), arrived_(barriers + warp) {}

  // Starts to load the bias and the residual. `corner` is that of this warp's first 16 rows.
  KEEL_DEVICE void prepare(const Tile& corner) {
    const Output& output = params_.output;
    corner_ = corner;
#pragma unroll
    for (int i = 0; i < kAcross; ++i) {
      const int column = corner.column + i * kWidth + 2 * threadIdx.x % kWidth;
      const float* pair = output.bias + corner.group * output.bias_group_stride + column;
      bias_[i] = output.bias != nullptr && column < output.n ? *reinterpret_cast<const float2*>(pair) : float2{};
    }
    if (!has_residual() || !cute::elect_one_sync()) return;
    request_residual(0);
#pragma unroll 1
    for (int chunk = params_.slots; chunk < kChunks; ++chunk) {
      locate_chunk(chunk, [&](auto... at) { cute::SM90_TMA_LOAD::PREFETCH::copy(&params_.residual, at...); });
    }
  }

  KEEL_DEVICE void write(const float (&sums)[kBands][kColumns / 2]) {
#pragma unroll 1
    for (int chunk = 0, slot = 0; chunk < kChunks; ++chunk) {
      float values[kWidth / 2];
      select<0, kChunks>(chunk, sums, values);
      char* memory = slots_ + slot * kChunkBytes;
      if (has_residual()) {
        if (slot == 0) Barrier::wait(arrived_, phase_++ & 1);
        add_residual(memory, values);
      }
      activate<T>(params_.output.activation, values);
      if (slot == 0 && !has_residual()) drain();
      put(memory, values);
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
  static constexpr int kAcross = kColumns / kWidth;
  static constexpr int kChunks = kBands * kAcross;
  static constexpr int kChunkBytes = 16 * kWidth * sizeof(T);

  KEEL_DEVICE bool has_residual() const { return params_.output.residual != nullptr; }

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
      locate_chunk(first + slot, [&](auto... at) {
        cute::SM90_TMA_LOAD::copy(&params_.residual, arrived_, kLastUse, slots_ + slot * kChunkBytes, at...);
      });
    }
  }

  // Scales a chunk and adds the bias. Branching on the chunk keeps the sums in registers without a copy of the rest of
  // the epilogue for each.
  template <int kBegin, int kEnd>
  KEEL_DEVICE void select(int chunk, const float (&sums)[kBands][kColumns / 2], float (&values)[kWidth / 2]) const {
    if constexpr (kEnd - kBegin > 1) {
      constexpr int kMiddle = (kBegin + kEnd) / 2;
      if (chunk < kMiddle) return select<kBegin, kMiddle>(chunk, sums, values);
      select<kMiddle, kEnd>(chunk, sums, values);
    } else {
      const float* from = sums[kBegin / kAcross] + kBegin % kAcross * (kWidth / 2);
#pragma unroll
      for (int j = 0; j < kWidth / 8; ++j) {
        const float2 bias = from_lane(bias_[kBegin % kAcross], 4 * j + threadIdx.x % 4);
#pragma unroll
        for (int i = 4 * j; i < 4 * j + 4; ++i) {
          values[i] = fmaf(from[i], params_.output.scale, i % 2 == 0 ? bias.x : bias.y);
        }
      }
    }
  }

  // This lane's row of the four matrices that make up 16 columns, under the TMA's swizzle for the chunk's width.
  KEEL_DEVICE static cute::uint128_t& matrix_row(char* memory, int sixteen) {
    const int row = threadIdx.x % 16;
    const int piece = 2 * sixteen + threadIdx.x % 32 / 16;
    const int offset = kWidth == 64 ? swizzled(row, piece) : row * 64 + ((piece ^ (row / 2 % 4)) << 4);
    return *reinterpret_cast<cute::uint128_t*>(memory + offset);
  }

  KEEL_DEVICE static void add_residual(char* memory, float (&values)[kWidth / 2]) {
#pragma unroll
    for (int j = 0; j < kWidth / 16; ++j) {
      uint32_t pairs[4];
      cute::SM75_U32x4_LDSM_N::copy(matrix_row(memory, j), pairs[0], pairs[1], pairs[2], pairs[3]);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float2 pair = unpack<T>(pairs[i]);
        values[8 * j + 2 * i] += pair.x;
        values[8 * j + 2 * i + 1] += pair.y;
      }
    }
  }

  KEEL_DEVICE static void put(char* memory, const float (&values)[kWidth / 2]) {
#pragma unroll
    for (int j = 0; j < kWidth / 16; ++j) {
      const float* v = values + 8 * j;
      cute::SM90_U32x4_STSM_N::copy(pack<T>(v[0], v[1]), pack<T>(v[2], v[3]), pack<T>(v[4], v[5]), pack<T>(v[6], v[7]),
                                    matrix_row(memory, j));
    }
  }

  const HopperParams& params_;
  char* slots_;
  uint64_t* arrived_;
  int phase_ = 0;
  Tile corner_ = {};
  float2 bias_[kAcross] = {};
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
  const HopperParams& params = ring.params;
  const Schedule<Ring::kRows, Ring::kColumns> schedule{params};
  const int team = kTeams == 1 ? 0 : warp / 4 / kWarpgroups;
  const int first_band = warp / 4 % kWarpgroups * kBands;
  ChunkWriter<T, kBands, Ring::kColumns, kChunk, Ring::kPatches> writer(params, ring.end(), ring.barriers().epilogue,
                                                                        warp);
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

    // The teams take the ring strictly in turn, since a barrier's phase tells only two laps apart.
    if (kTeams > 1 && turn > 0) NamedBarrier::sync(kThreads, team);
    Accumulators<T, kBands, Ring::kColumns> accumulators;
    accumulators.multiply(ring, turn, params.blocks, first_band, [&] {
      if (kTeams > 1 && index + schedule.stride() < params.tiles) NamedBarrier::arrive(kThreads, team ^ 1);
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
