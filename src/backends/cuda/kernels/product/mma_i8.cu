// Products of bytes on mma.sync and cp.async, for sm_80 and later.
#include "backends/cuda/kernels/product/mma_math.cuh"

namespace keel::cuda::product {

#define KEEL_DEFINE(...) KEEL_DEFINE_MMA_PRODUCT(mma, false, AsyncCopy, __VA_ARGS__)
KEEL_MMA_BYTE_VARIANTS(KEEL_DEFINE)

}  // namespace keel::cuda::product
