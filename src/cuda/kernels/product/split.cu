// Hopper products for few tiles or any n. Each block of a cluster sums one part of k for the cluster's tile, and then
// finishes a share of its rows, reading the other parts from their blocks' shared memory in a fixed order.
#include "cuda/kernels/product/consumer.cuh"
#include "cuda/kernels/product/epilogue.cuh"
#include "cuda/kernels/product/producer.cuh"
#include "cuda/kernels/product/variants.h"

namespace keel::cuda::product {

KEEL_DEVICE float4 sum_over_cluster(const float* local, int parts) {
  const uint32_t address = cute::cast_smem_ptr_to_uint(local);
  float4 terms[kMaxClusterParts] = {};
#pragma unroll
  for (int part = 0; part < kMaxClusterParts; ++part) {
    float4& term = terms[part];
    asm volatile(
        "{ .reg .pred p; .reg .b32 remote; setp.lt.s32 p, %5, %6; @p mapa.shared::cluster.u32 remote, %4, %5;\n"
        "  @p ld.shared::cluster.v4.f32 {%0, %1, %2, %3}, [remote]; }"
        : "+f"(term.x), "+f"(term.y), "+f"(term.z), "+f"(term.w)
        : "r"(address), "r"(part), "r"(parts));
  }
#pragma unroll
  for (int part = 1; part < kMaxClusterParts; ++part) terms[0] += terms[part];
  return terms[0];
}

template <class T, int kRows, int kColumns>
KEEL_DEVICE void split_product(const HopperParams& params) {
  constexpr int kThreads = 2 * kRows;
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
    if (parts == 1) return;
    cute::cluster_sync();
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
    if (parts == 1) {
      cutlass::arch::NamedBarrier::sync(kThreads, 0);
    } else {
      cute::cluster_sync();
    }
    epilogue.finish([&](int row, int column) {
      return parts == 1 ? sums.quad(row, column) : sum_over_cluster(sums.at(row, column), parts);
    });
    if (parts == 1) return;
    __syncwarp();
  }
  // No block may leave while another reads its sums.
  cute::cluster_arrive_relaxed();
  cute::cluster_wait();
}

#define KEEL_DEFINE(type, rows, columns)                                               \
  extern "C" __global__ void __launch_bounds__(split_threads(rows), 2)                 \
      split_##type##_##rows##x##columns(const __grid_constant__ HopperParams params) { \
    split_product<type, rows, columns>(params);                                        \
  }
KEEL_SPLIT_VARIANTS(KEEL_DEFINE)

}  // namespace keel::cuda::product
