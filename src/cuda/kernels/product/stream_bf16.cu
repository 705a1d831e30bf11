// The streaming Hopper products for bfloat16.
#include "cuda/kernels/product/stream.cuh"

namespace keel::cuda::product {

KEEL_STREAM_TILES(KEEL_DEFINE_STREAM_PRODUCT, BF16)

}  // namespace keel::cuda::product
