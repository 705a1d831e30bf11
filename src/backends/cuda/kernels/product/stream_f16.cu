// The streaming Hopper products for float16.
#include "backends/cuda/kernels/product/stream.cuh"

namespace keel::cuda::product {

KEEL_STREAM_TILES(KEEL_DEFINE_STREAM, F16)
KEEL_PATCH_TILES(KEEL_DEFINE_PATCH, F16)

}  // namespace keel::cuda::product
