// Kernels that do nothing but a tier's fastest arithmetic. Their operands are varied bits, because a GPU that
// multiplies zeros draws less power and runs faster than it does on real data.
#include <cstdint>

#include "backends/cuda/kernels/launch_order.cuh"
#include "backends/cuda/kernels/probes.h"
#include "backends/cuda/kernels/tier.h"

namespace keel::cuda {
namespace {

// A small finite number as a float32, and a pair of them in both 16-bit types.
__device__ uint32_t noise(uint32_t seed) { return ((seed + 1) * 0x9e3779b9U & 0x83ff83ffU) | 0x38003800U; }

// Uses the sums, so that the compiler must compute them.
template <int kCount>
__device__ void consume(const float (&sums)[kCount], float* sink) {
  float total = 0;
#pragma unroll
  for (const float sum : sums) total += sum;
  if (total == 1) *sink = total;
}

}  // namespace

#define KEEL_FOUR(i) "+f"(sums[i]), "+f"(sums[(i) + 1]), "+f"(sums[(i) + 2]), "+f"(sums[(i) + 3])

#if KEEL_TIER == KEEL_TIER_FMA

extern "C" __global__ void probe_fma(float* sink, int steps) {
  begin_kernel();
  constexpr int kChains = 8;
  float sums[kChains];
#pragma unroll
  for (int i = 0; i < kChains; ++i) sums[i] = __uint_as_float(noise(threadIdx.x + i));
  const float addend = __uint_as_float(noise(threadIdx.x));
  for (int step = 0; step < steps; ++step) {
#pragma unroll
    for (int i = 0; i < kFmasPerStep; ++i) sums[i % kChains] = fmaf(sums[i % kChains], -0.999F, addend);
  }
  consume(sums, sink);
}

#elif KEEL_TIER != KEEL_TIER_HOPPER

#define KEEL_PROBE(name, instruction, operands)                                                           \
  extern "C" __global__ void name(float* sink, int steps) {                                               \
    begin_kernel();                                                                                       \
    float sums[4 * kProductsPerStep] = {};                                                                \
    for (int step = 0; step < steps; ++step) {                                                            \
      _Pragma("unroll") for (int i = 0; i < kProductsPerStep; ++i) {                                      \
        asm volatile("mma.sync.aligned." instruction " {%0, %1, %2, %3}, " operands ", {%0, %1, %2, %3};" \
                     : KEEL_FOUR(4 * i)                                                                   \
                     : "r"(noise(threadIdx.x)), "r"(noise(threadIdx.x + i)));                             \
      }                                                                                                   \
    }                                                                                                     \
    consume(sums, sink);                                                                                  \
  }

#if KEEL_TIER == KEEL_TIER_MMA75
KEEL_PROBE(probe_fp16, "m16n8k8.row.col.f32.f16.f16.f32", "{%4, %4}, {%5}")
#else
KEEL_PROBE(probe_fp16, "m16n8k16.row.col.f32.f16.f16.f32", "{%4, %4, %4, %4}, {%5, %5}")
KEEL_PROBE(probe_bf16, "m16n8k16.row.col.f32.bf16.bf16.f32", "{%4, %4, %4, %4}, {%5, %5}")
KEEL_PROBE(probe_tf32, "m16n8k8.row.col.f32.tf32.tf32.f32", "{%4, %4, %4, %4}, {%5, %5}")
#endif

#else

// Fills a tile of shared memory that serves as both operands, and returns its wgmma descriptor.
__device__ uint64_t make_operand() {
  constexpr int kWords = kWgmmaColumns * 8;
  __shared__ alignas(128) uint32_t tile[kWords];
  for (int i = threadIdx.x; i < kWords; i += kProbeThreads) tile[i] = noise(i);
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  __syncthreads();
  constexpr uint64_t kStrides = (uint64_t{128 / 16} << 16) | (uint64_t{256 / 16} << 32);
  return kStrides | ((__cvta_generic_to_shared(tile) & 0x3ffff) / 16);
}

#define KEEL_SIXTEEN(i) KEEL_FOUR(i), KEEL_FOUR((i) + 4), KEEL_FOUR((i) + 8), KEEL_FOUR((i) + 12)
#define KEEL_TEN(t) \
  "%" #t "0, %" #t "1, %" #t "2, %" #t "3, %" #t "4, %" #t "5, %" #t "6, %" #t "7, %" #t "8, %" #t "9, "
#define KEEL_SUMS "{" KEEL_TEN() KEEL_TEN(1) KEEL_TEN(2) KEEL_TEN(3) KEEL_TEN(4) KEEL_TEN(5) "%60, %61, %62, %63}"

#define KEEL_PROBE(name, instruction, transposes)                                                                   \
  extern "C" __global__ void __launch_bounds__(kProbeThreads) name(float* sink, int steps) {                        \
    begin_kernel();                                                                                                 \
    const uint64_t operand = make_operand();                                                                        \
    float sums[kWgmmaColumns / 2] = {};                                                                             \
    for (int step = 0; step < steps; ++step) {                                                                      \
      asm volatile("wgmma.fence.sync.aligned;" ::: "memory");                                                       \
      _Pragma("unroll") for (int i = 0; i < kProductsPerStep; ++i) {                                                \
        asm volatile("wgmma.mma_async.sync.aligned." instruction " " KEEL_SUMS ", %64, %64, 1, 1, 1" transposes ";" \
                     : KEEL_SIXTEEN(0), KEEL_SIXTEEN(16), KEEL_SIXTEEN(32), KEEL_SIXTEEN(48)                        \
                     : "l"(operand));                                                                               \
      }                                                                                                             \
      asm volatile("wgmma.commit_group.sync.aligned;\nwgmma.wait_group.sync.aligned 0;" ::: "memory");              \
    }                                                                                                               \
    consume(sums, sink);                                                                                            \
  }

KEEL_PROBE(probe_fp16, "m64n128k16.f32.f16.f16", ", 0, 0")
KEEL_PROBE(probe_bf16, "m64n128k16.f32.bf16.bf16", ", 0, 0")
KEEL_PROBE(probe_tf32, "m64n128k8.f32.tf32.tf32", "")

#endif

}  // namespace keel::cuda
