// The Hopper products of bytes for few tiles, any n or any type of result.
#include "backends/cuda/kernels/product/split.cuh"

namespace keel::cuda::product {

KEEL_SPLIT_BYTE_VARIANTS(KEEL_DEFINE_SPLIT)

}  // namespace keel::cuda::product
