// Many rows times packed weights, on mma.sync. As in the GEMV, the weights are the operand of 16 rows, and go from
// memory straight to the lane that unpacks them. Each warp multiplies 32 rows of them by all the rows of x in the tile,
// so a block unpacks each weight once, and only x passes through shared memory.
#include "backends/cuda/kernels/gemv/mma_math.cuh"
#include "backends/cuda/kernels/gemv/row_loader.cuh"
#include "backends/cuda/kernels/product/mma_math.cuh"

namespace keel::cuda::gemv {
namespace {

#if KEEL_TIER == KEEL_TIER_MMA75
template <int kCount>
using Copy = product::RegisterCopy<kCount>;
#else
template <int kCount>
using Copy = product::AsyncCopy<kCount>;
#endif

// A lane has four neighbouring rows of the weights, two in each of its warp's two fragments.
constexpr int kLaneColumns = 4;
static_assert(kUnpackThreads / 4 * kLaneColumns == kUnpackColumns);

// For each 8 rows of x, and each fragment of weights.
template <int kRows>
using Sums = float[kRows / 8][2][4];

// A block of k is one step of the GEMV. Its pieces are loaded while the block before is multiplied.
template <class F, int kRows>
class UnpackingMath {
  using T = typename F::T;

 public:
  KEEL_DEVICE UnpackingMath(const UnpackParams& p, const Tile& tile, Sums<kRows>& sums)
      : p_(p), sums_(sums), rows_(p.output.m - tile.row), column_(tile.column + threadIdx.x / 4 * kLaneColumns) {
    load_next();
  }

  KEEL_DEVICE void multiply(const char* x, const char* /*weights*/, const product::Output& /*output*/) {
    uint32_t pairs[F::kVectors][kLaneColumns][4];
#pragma unroll
    for (int i = 0; i < kLaneColumns; ++i) {
      const PairReader<F, true> reader(pieces_[i], p_.storage, block_);
#pragma unroll
      for (int pair = 0; pair < F::kPiece / 2; ++pair) pairs[pair / 4][i][pair % 4] = reader[pair];
    }
    load_next();
#pragma unroll
    for (int first = 0; first < kRows; first += kGroupRows) {
      // The branch also keeps the compiler from starting so many loads of x at once that it spills registers.
      if (first > 0 && first >= rows_) break;
#pragma unroll
      for (int vector = 0; vector < F::kVectors; ++vector) {
        const char* own = x + swizzled(threadIdx.x % 32 / 4, threadIdx.x % 4 * F::kVectors + vector);
#pragma unroll
        for (int row = first; row < first + kGroupRows; row += 8)
          add_products(sums_[row / 8], pairs[vector], *reinterpret_cast<const uint4*>(own + row * kBlockBytes));
      }
    }
  }

 private:
  static constexpr int kGroupRows = 32;

  static KEEL_DEVICE void add_products(float (&sums)[2][4], const uint32_t (&w)[kLaneColumns][4], const uint4& x) {
#pragma unroll
    for (int i = 0; i < kLaneColumns; i += 2) {
      gemv::multiply<T>(sums[i / 2], w[i][0], w[i + 1][0], w[i][1], w[i + 1][1], x.x, x.y);
      gemv::multiply<T>(sums[i / 2], w[i][2], w[i + 1][2], w[i][3], w[i + 1][3], x.z, x.w);
    }
  }

  // Past the end of a row x is zeros, and the last piece is repeated.
  KEEL_DEVICE void load_next() {
    const int piece = min(piece_, static_cast<unsigned>(p_.k - 1) / F::kPiece);
    piece_ += 4;
    block_ = divide(piece, p_.pieces_per_block).quotient;
    // This has the rows' addresses worked out each time, since keeping them would spill registers.
    asm volatile("" : "+r"(column_));
    const auto row = [&](int i) {
      return from_row<T, unsigned>(p_.weights, p_.storage, min(column_ + i, p_.output.n - 1));
    };
#pragma unroll
    for (int i = 0; i < kLaneColumns; ++i) {
      pieces_[i].load(row(i).bytes, piece);
      pieces_[i].parameters.load_scale(row(i), block_);
    }
    if (p_.storage.zero_row_bytes == 0) return;
#pragma unroll
    for (int i = 0; i < kLaneColumns; ++i) pieces_[i].parameters.load_zero_point(row(i), p_.storage, block_);
  }

  const UnpackParams& p_;
  Sums<kRows>& sums_;
  int rows_;
  int column_;
  unsigned piece_ = blockIdx.y * p_.blocks_per_part * 4 + threadIdx.x % 4;
  int block_ = 0;
  Piece<F> pieces_[kLaneColumns];
};

template <class T, int kBits, int kRows>
KEEL_DEVICE void add_up(const UnpackParams& p, const Tile& tile, char* shared, Sums<kRows>& sums) {
  UnpackingMath<Format<T, kBits, kLeastBlock, true>, kRows> math(p, tile, sums);
  product::multiply_part<RowLoader<T, kRows, Copy>>(p, tile, shared, math);
}

// The widths share a kernel, since its epilogue is much of its code.
template <class T, int kRows>
KEEL_DEVICE void unpacking_product(const UnpackParams& p) {
  extern __shared__ __align__(128) char shared[];
  const Tile tile = locate(blockIdx.x, p.grid, kRows, kUnpackColumns);
  Sums<kRows> sums = {};
  if (!p.constant_weights) wait_for_earlier_kernels();
  if (p.bits == 4) {
    add_up<T, 4, kRows>(p, tile, shared, sums);
  } else if (p.bits == 8) {
    add_up<T, 8, kRows>(p, tile, shared, sums);
  } else {
    add_up<T, 2, kRows>(p, tile, shared, sums);
  }

  constexpr int kBand = std::min(kRows, kUnpackFinishedRows);
#pragma unroll 1
  for (int first = 0; first < kRows && tile.row + first < p.output.m; first += kBand) {
    const auto store = [&](const product::SumTile<kUnpackColumns>& band) {
#pragma unroll
      for (int i = 0; i < kRows / 4; ++i) {
        const int row = i / 2 * 8 + i % 2;
        const auto& [left, right] = sums[i / 2];
        if (row / kBand * kBand != first) continue;
        *reinterpret_cast<float4*>(band.at(row % kBand + threadIdx.x % 4 * 2, threadIdx.x / 4 * kLaneColumns)) = {
            left[i % 2], left[2 + i % 2], right[i % 2], right[2 + i % 2]};
      }
    };
    product::finish_tile<T, kBand, kUnpackColumns, kUnpackThreads>(p, {0, tile.row + first, tile.column}, shared,
                                                                   store);
  }
}

}  // namespace

#define KEEL_DEFINE(type, rows, resident)                                \
  extern "C" __global__ void __launch_bounds__(kUnpackThreads, resident) \
      unpack_##type##_##rows(const UnpackParams p) {                     \
    unpacking_product<type, rows>(p);                                    \
  }
#if KEEL_TIER == KEEL_TIER_MMA75
KEEL_UNPACK_TURING_TILES(KEEL_DEFINE, F16)
#else
KEEL_UNPACK_MMA_TILES(KEEL_DEFINE, F16)
KEEL_UNPACK_MMA_TILES(KEEL_DEFINE, BF16)
#endif

}  // namespace keel::cuda::gemv
