// GEMV on tensor cores. Turing's have no bfloat16.
#include "backends/cuda/kernels/gemv/gemv.cuh"
#include "backends/cuda/kernels/gemv/mma_math.cuh"

namespace keel::cuda::gemv {

#define KEEL_DEFINE(...) KEEL_DEFINE_GEMV(MmaMath, __VA_ARGS__)
KEEL_GEMV_MMA_FORMATS(KEEL_DEFINE, F16)
#if KEEL_TIER != KEEL_TIER_MMA75
KEEL_GEMV_MMA_FORMATS(KEEL_DEFINE, BF16)
KEEL_DEFINE_GEMV_AS(gemv_F16_lone, 1, MmaMath<Format<F16, 0, 8, false, kLoneSteps>>)
KEEL_DEFINE_GEMV_AS(gemv_BF16_lone, 1, MmaMath<Format<BF16, 0, 8, false, kLoneSteps>>)
#endif

}  // namespace keel::cuda::gemv
