// The streaming Hopper products for tf32.
#include "backends/cuda/kernels/product/stream.cuh"

namespace keel::cuda::product {

KEEL_STREAM_TF32_VARIANTS(KEEL_DEFINE_STREAM)
KEEL_PATCH_TF32_VARIANTS(KEEL_DEFINE_PATCH)

}  // namespace keel::cuda::product
