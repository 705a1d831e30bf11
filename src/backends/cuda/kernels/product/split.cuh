// Hopper products for few tiles or any n. Each block of a cluster sums one part of k for the cluster's tile, and then
// finishes a share of its rows, whose parts the blocks send to it and which it adds in a fixed order.
#pragma once

#include "backends/cuda/kernels/product/consumer.cuh"
#include "backends/cuda/kernels/product/epilogue.cuh"
#include "backends/cuda/kernels/product/producer.cuh"
#include "backends/cuda/kernels/product/variants.h"

namespace keel::cuda::product {

// Copies to the shared memory of another block of the cluster; the instruction may not target this one. `to` and
// `barrier` are the addresses that they have in this block.
KEEL_DEVICE void send(const void* from, int bytes, int block, void* to, uint64_t* barrier) {
  const auto there = [block](void* local) { return cute::set_block_rank(cute::cast_smem_ptr_to_uint(local), block); };
  asm volatile("cp.async.bulk.shared::cluster.shared::cta.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
               :
               : "r"(there(to)), "r"(cute::cast_smem_ptr_to_uint(from)), "r"(bytes), "r"(there(barrier))
               : "memory");
}

template <class T, int kRows, int kColumns>
KEEL_DEVICE void split_product(const HopperParams& params) {
  constexpr int kThreads = 2 * kRows;
  constexpr int kRowBytes = kColumns * sizeof(float);
  extern __shared__ __align__(1024) char shared[];
  Ring<kRows, kColumns> ring{params, shared};
  ring.initialise(kThreads / 32);

  const int parts = params.parts.value;
  const auto [index, part] = divide(blockIdx.x, params.parts);
  const Tile tile = locate(index, params.grid, kRows, kColumns);
  const auto portion = [&](int total, int of) { return divide(total * of, params.parts).quotient; };
  const int first = portion(params.blocks, part);
  const int count = portion(params.blocks, part + 1) - first;
  const int warp = warp_index();

  if (warp >= kThreads / 32) {
    const Sharing operand = warp % 2 == 0 ? Sharing::Input : Sharing::Weights;
    if (cute::elect_one_sync()) Producer<T, Ring<kRows, kColumns>>(ring, operand).load(tile, first, count);
    __syncwarp();
    if (parts > 1) cute::cluster_arrive_relaxed();
  } else {
    const int rows = min(kRows, params.output.m - tile.row);
    const int begin = portion(rows, part);
    const int end = portion(rows, part + 1);
    if (warp == 2 && cute::elect_one_sync()) warm_weights<T>(params, tile, first, count);
    __syncwarp();
    begin_kernel();
    Epilogue<T, kColumns, kThreads, kRows == 64 && kColumns >= 64 ? 4 : 2> epilogue(params.output, tile, begin, end);
    Accumulators<T, 1, kColumns> accumulators;
    accumulators.multiply(ring, 0, count, warp / 4, [] {});

    const SumTile<kColumns> sums{ring.input(0)};
    cutlass::arch::NamedBarrier::sync(kThreads, 0);  // the sums replace the stages
#pragma unroll
    for (int j = 0; j < kColumns / 8; ++j) sums.put_fragment(16 * warp, 8 * j, accumulators.sums[0] + 4 * j);
    if (parts > 1) cute::tma_store_fence();
    cutlass::arch::NamedBarrier::sync(kThreads, 0);

    // The inbox follows the stages and the sums, and has a share of rows for each part.
    const int share_bytes = portion(kRows + parts - 1, 1) * kRowBytes;
    char* inbox = ring.input(0) + max(params.stages.value * ring.kStageBytes, kRows * kRowBytes);
    if (parts > 1) {
      uint64_t* arrived = ring.barriers().epilogue;
      if (cute::elect_one_sync()) {
        if (warp == 0) Barrier::arrive_and_expect_tx(arrived, (parts - 1) * (end - begin) * kRowBytes);
#pragma unroll 1
        for (int block = warp; block < parts; block += kThreads / 32) {
          const int from = portion(rows, block);
          const int bytes = (portion(rows, block + 1) - from) * kRowBytes;
          if (bytes > 0 && block != part)
            send(sums.memory + from * kRowBytes, bytes, block, inbox + part * share_bytes, arrived);
        }
      }
      __syncwarp();
      Barrier::wait(arrived, 0);
      cute::cluster_arrive_relaxed();
    }
    const int own_part = part;
    const auto terms = [&](int of) {
      return SumTile<kColumns>{of == own_part ? sums.memory : inbox + of * share_bytes - begin * kRowBytes};
    };
    epilogue.finish([&](int row, int column) {
      float4 sum = terms(0).quad(row, column);
#pragma unroll
      for (int i = 1; i < kMaxClusterParts; ++i) {
        if (i < parts) add_sums<T>(sum, terms(i).quad(row, column));
      }
      return sum;
    });
    __syncwarp();
  }
  // No block may leave before its sums have arrived.
  if (parts > 1) cute::cluster_wait();
}

}  // namespace keel::cuda::product

#define KEEL_DEFINE_SPLIT(type, rows, columns)                                         \
  extern "C" __global__ void __launch_bounds__(split_threads(rows), 2)                 \
      split_##type##_##rows##x##columns(const __grid_constant__ HopperParams params) { \
    split_product<type, rows, columns>(params);                                        \
  }
