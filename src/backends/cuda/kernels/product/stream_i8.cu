// The streaming Hopper products for bytes.
#include "backends/cuda/kernels/product/stream.cuh"

namespace keel::cuda::product {

KEEL_STREAM_BYTE_VARIANTS(KEEL_DEFINE_STREAM)
KEEL_PATCH_BYTE_VARIANTS(KEEL_DEFINE_PATCH)

}  // namespace keel::cuda::product
