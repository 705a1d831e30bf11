// The Hopper products of floats for few tiles or any n.
#include "backends/cuda/kernels/product/split.cuh"

namespace keel::cuda::product {

KEEL_SPLIT_VARIANTS(KEEL_DEFINE_SPLIT)

}  // namespace keel::cuda::product
