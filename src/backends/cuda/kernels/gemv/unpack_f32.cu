// Many rows of float32 times packed weights, on the tf32 tensor cores: rounded to tf32, or from three products.
#include "backends/cuda/kernels/gemv/unpacking_loader.cuh"
#include "backends/cuda/kernels/product/triple_math.cuh"

namespace keel::cuda::gemv {

template <int kRows>
using Tf32Math = product::MmaMath<F32, kRows, kUnpackColumns, 1, kUnpackThreads / 32, false>;
template <int kRows>
using TripleMath = product::TripleMath<kRows, kUnpackColumns, 1, kUnpackThreads / 32>;

#define KEEL_DEFINE_FAMILY(family, Math, type, rows, resident)                            \
  extern "C" __global__ void __launch_bounds__(kUnpackThreads, resident)                  \
      family##_##type##_##rows(const UnpackParams p) {                                    \
    product::tiled_product<type, rows, kUnpackColumns, Math<rows>, product::RegisterCopy, \
                           UnpackingLoader<type, rows>>(p);                               \
  }
#define KEEL_DEFINE(...) \
  KEEL_DEFINE_FAMILY(unpack_tf32, Tf32Math, __VA_ARGS__) KEEL_DEFINE_FAMILY(unpack_triple, TripleMath, __VA_ARGS__)
KEEL_UNPACK_TF32_TILES(KEEL_DEFINE, F32)

}  // namespace keel::cuda::gemv
