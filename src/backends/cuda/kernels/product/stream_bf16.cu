// The streaming Hopper products for bfloat16.
#include "backends/cuda/kernels/product/stream.cuh"

namespace keel::cuda::product {

KEEL_STREAM_TILES(KEEL_DEFINE_STREAM, BF16)
KEEL_PATCH_TILES(KEEL_DEFINE_PATCH, BF16)

}  // namespace keel::cuda::product
