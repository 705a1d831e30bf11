// The Hopper products with row steps, for the 16-bit type KEEL_TYPE.
#include "backends/cuda/kernels/product/split.cuh"
#include "backends/cuda/kernels/product/stream.cuh"

namespace keel::cuda::product {

#define KEEL_DEFINE_ALL(type) KEEL_SPLIT_TILES(KEEL_DEFINE_SPLIT, type) KEEL_STREAM_TILES(KEEL_DEFINE_STREAM, type)
KEEL_DEFINE_ALL(KEEL_TYPE)

}  // namespace keel::cuda::product
