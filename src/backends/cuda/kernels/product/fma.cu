// Products in plain float32 or dp4a arithmetic, for every GPU, and the kernels that add up the parts of a split
// product.
#include "backends/cuda/kernels/product/fma_math.cuh"

namespace keel::cuda::product {

#define KEEL_DEFINE(type, rows, columns, down, across)                                                    \
  extern "C" __global__ void __launch_bounds__(down* across, rows* columns < 128 * 128 ? 2 : 1)           \
      fma_##type##_##rows##x##columns(TiledParams params) {                                               \
    tiled_product<type, rows, columns, FmaMath<type, rows, columns, down, across>, RegisterCopy>(params); \
  }
KEEL_FMA_VARIANTS(KEEL_DEFINE)

extern "C" __global__ void gather_int8(GatherParams params) { gather_parts<I8>(params); }
extern "C" __global__ void gather_float32(GatherParams params) { gather_parts<F32>(params); }
extern "C" __global__ void gather_float16(GatherParams params) { gather_parts<F16>(params); }
extern "C" __global__ void gather_bfloat16(GatherParams params) { gather_parts<BF16>(params); }

}  // namespace keel::cuda::product
