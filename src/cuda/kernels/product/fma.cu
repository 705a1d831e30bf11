// Products in plain float32 arithmetic, for every GPU, and the kernels that add up the parts of a split product.
#include "cuda/kernels/product/tiled.cuh"

namespace keel::cuda::product {

// The threads form a 16 x 16 square, and each takes every 16th row and column.
template <class T, int kRows, int kColumns>
class FmaMath {
 public:
  static constexpr int kThreads = kFmaThreads;

  KEEL_DEVICE void multiply(const char* a, const char* b) {
#pragma unroll 2
    for (int byte = 0; byte < kBlockBytes; byte += sizeof(Quad<T>)) {
      float4 columns[kAcross];
#pragma unroll
      for (int j = 0; j < kAcross; ++j) columns[j] = read(b, column_, j, byte);
#pragma unroll
      for (int i = 0; i < kDown; ++i) {
        const float4 row = read(a, row_, i, byte);
#pragma unroll
        for (int j = 0; j < kAcross; ++j) {
          const float4& column = columns[j];
          float& sum = sums_[i][j];
          sum = fmaf(row.w, column.w, fmaf(row.z, column.z, fmaf(row.y, column.y, fmaf(row.x, column.x, sum))));
        }
      }
    }
  }

  KEEL_DEVICE void store(const SumTile<kColumns>& tile) const {
#pragma unroll
    for (int i = 0; i < kDown; ++i) {
#pragma unroll
      for (int j = 0; j < kAcross; ++j) *tile.at(row_ + 16 * i, column_ + 16 * j) = sums_[i][j];
    }
  }

 private:
  static constexpr int kDown = kRows / 16;
  static constexpr int kAcross = kColumns / 16;

  KEEL_DEVICE static float4 read(const char* block, int row, int index, int byte) {
    const char* quad = block + swizzled(row, byte / 16) + byte % 16 + index * 16 * kBlockBytes;
    return widen<T>(*reinterpret_cast<const Quad<T>*>(quad));
  }

  // A warp covers 4 x 8 of the square, so each of its reads takes one pass.
  int row_ = threadIdx.x / 64 * 4 + threadIdx.x % 32 / 8;
  int column_ = threadIdx.x / 32 % 2 * 8 + threadIdx.x % 8;
  float sums_[kDown][kAcross] = {};
};

#define KEEL_DEFINE(type, rows, columns)                                                                          \
  extern "C" __global__ void __launch_bounds__(kFmaThreads) fma_##type##_##rows##x##columns(TiledParams params) { \
    tiled_product<type, rows, columns, FmaMath<type, rows, columns>, RegisterCopy>(params);                       \
  }
KEEL_FMA_VARIANTS(KEEL_DEFINE)

extern "C" __global__ void gather_float32(GatherParams params) { gather_parts<F32>(params); }
extern "C" __global__ void gather_float16(GatherParams params) { gather_parts<F16>(params); }
extern "C" __global__ void gather_bfloat16(GatherParams params) { gather_parts<BF16>(params); }

}  // namespace keel::cuda::product
