// GEMV in float32, and for the types that a GPU's tensor cores lack.
#include "backends/cuda/kernels/gemv/fma_math.cuh"
#include "backends/cuda/kernels/gemv/gemv.cuh"

namespace keel::cuda::gemv {

#define KEEL_DEFINE(...) KEEL_DEFINE_GEMV(FmaMath, __VA_ARGS__)
KEEL_GEMV_FMA_FORMATS(KEEL_DEFINE, F32, 4)
KEEL_GEMV_FMA_FORMATS(KEEL_DEFINE, F16, 8)
KEEL_GEMV_FMA_FORMATS(KEEL_DEFINE, BF16, 8)

}  // namespace keel::cuda::gemv
