// Products on mma.sync and cp.async, for sm_80 and later.
#include "cuda/kernels/product/mma_math.cuh"

namespace keel::cuda::product {

template <int kCount>
struct AsyncCopy {
  static constexpr int kStages = kAsyncStages;

  KEEL_DEVICE static void start(int /*index*/, const void* from, bool valid, char* to) { copy_async(from, valid, to); }
  KEEL_DEVICE static void land(int /*index*/, char* /*to*/) {}
  KEEL_DEVICE static void commit() { cute::cp_async_fence(); }
  KEEL_DEVICE static void wait() { cute::cp_async_wait<kStages - 2>(); }
};

#define KEEL_DEFINE(...) KEEL_DEFINE_MMA_PRODUCT(mma, false, AsyncCopy, __VA_ARGS__)
KEEL_MMA_VARIANTS(KEEL_DEFINE)

}  // namespace keel::cuda::product
