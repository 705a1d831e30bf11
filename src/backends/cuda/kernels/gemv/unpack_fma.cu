// Many rows times packed weights, in float32 FMA.
#include "backends/cuda/kernels/gemv/unpacking_loader.cuh"
#include "backends/cuda/kernels/product/fma_math.cuh"

namespace keel::cuda::gemv {

#define KEEL_DEFINE(type, rows, resident)                                                                            \
  extern "C" __global__ void __launch_bounds__(kUnpackThreads, resident)                                             \
      unpack_##type##_##rows(const UnpackParams p) {                                                                 \
    using Math = product::FmaMath<type, rows, kUnpackColumns, kUnpackThreads / 16, 16>;                              \
    product::tiled_product<type, rows, kUnpackColumns, Math, product::RegisterCopy, UnpackingLoader<type, rows>>(p); \
  }
KEEL_UNPACK_FMA_TILES(KEEL_DEFINE, F32)
KEEL_UNPACK_FMA_TILES(KEEL_DEFINE, F16)
KEEL_UNPACK_FMA_TILES(KEEL_DEFINE, BF16)

}  // namespace keel::cuda::gemv
