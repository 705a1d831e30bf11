// Float32 products at float32 precision on tensor cores, for GPUs whose tf32 is more than three times as fast as FMA.
#include "backends/cuda/kernels/product/triple_math.cuh"

namespace keel::cuda::product {

#define KEEL_DEFINE(type, rows, columns, down, across)                                              \
  extern "C" __global__ void __launch_bounds__(32 * down * across, down * across > 4 ? 1            \
                                                                   : rows > 64       ? 2            \
                                                                                     : 3)           \
      triple_##type##_##rows##x##columns(TiledParams params) {                                      \
    tiled_product<type, rows, columns, TripleMath<rows, columns, down, across>, AsyncCopy>(params); \
  }
KEEL_TRIPLE_VARIANTS(KEEL_DEFINE)

}  // namespace keel::cuda::product
