// Products of float16 and of bytes on the mma.sync of sm_75, within its 64 KB of shared memory.
#include "backends/cuda/kernels/product/mma_math.cuh"

namespace keel::cuda::product {

#define KEEL_DEFINE(...) KEEL_DEFINE_MMA_PRODUCT(turing, true, RegisterCopy, __VA_ARGS__)
KEEL_TURING_VARIANTS(KEEL_DEFINE)

}  // namespace keel::cuda::product
