// The tiled products of 16-bit floats with row steps, and the kernels that add up their parts.
#include "backends/cuda/kernels/product/mma_math.cuh"

namespace keel::cuda::product {

#define KEEL_DEFINE(...) KEEL_DEFINE_MMA_PRODUCT(mma, false, AsyncCopy, __VA_ARGS__)
KEEL_MMA_TILES(KEEL_DEFINE, F16)
KEEL_MMA_TILES(KEEL_DEFINE, BF16)

extern "C" __global__ void gather_float16(GatherParams params) { gather_parts<F16>(params); }
extern "C" __global__ void gather_bfloat16(GatherParams params) { gather_parts<BF16>(params); }

}  // namespace keel::cuda::product
