// Attention that splits the keys, with float32 FMA, and the kernel that merges the parts where no cluster does.
#include "backends/cuda/kernels/attention/split.cuh"

namespace keel::cuda::attention {

// The two products, in the layouts of split_tiles.cuh.
template <class T, int kDepth, class Tile>
struct FmaProducts {
  using Query = float;

  KEEL_DEVICE void fetch_keys(const Tile& /*tile*/, int /*depth*/) {}
  KEEL_DEVICE void fetch_values(const Tile& /*tile*/, int /*depth*/) {}

  KEEL_DEVICE void score(float (&scores)[4], const char* queries, int rows, const Tile& tile, int depth) const {
    // A lane takes a quarter of the depth of the keys g and g + 8, for every row.
    float dots[2][kTileRows] = {};
    const auto* low = tile.row(0, tile.within(lane_group()));
    const auto* high = tile.row(0, tile.within(lane_group() + 8));
#pragma unroll 2
    for (int column = 8 * lane_in_group(); column < depth; column += 32) {
      float key[2][8];
      tile.load(0, low, column, key[0]);
      tile.load(0, high, column, key[1]);
#pragma unroll
      for (int row = 0; row < kTileRows; ++row) {
        float query[8];
        load_eight(reinterpret_cast<const float*>(queries + min(row, rows - 1) * query_row_bytes(kDepth)) + column,
                   query);
#pragma unroll
        for (int e = 0; e < 16; ++e) dots[e % 2][row] = fmaf(query[e / 2], key[e % 2][e / 2], dots[e % 2][row]);
      }
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      // Each exchange halves the rows that a lane keeps, until it has the rows 2t and 2t + 1.
      float (&own)[kTileRows] = dots[half];
#pragma unroll
      for (int kept = 4; kept >= 2; kept /= 2) {
        const bool is_upper = (lane_in_group() & kept / 2) != 0;
#pragma unroll
        for (int row = 0; row < kept; ++row) {
          const float given = __shfl_xor_sync(~0U, is_upper ? own[row] : own[row + kept], kept / 2);
          own[row] = given + (is_upper ? own[row + kept] : own[row]);
        }
      }
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const float2 pair = from_lane({own[0], own[1]}, 4 * key_of(i) + lane_group() / 2);
        scores[2 * half + i] = lane_group() % 2 == 0 ? pair.x : pair.y;
      }
    }
  }

  KEEL_DEVICE void add_values(TileSums<kDepth>& sums, const float (&weights)[4], const Tile& tile, int depth) const {
    add_read_values<kDepth>(sums, weights, tile, depth);
  }
};

// A block takes kTileRows rows of a tile, and a warp one of them.
template <class T, int kDepth>
KEEL_DEVICE void merge_parts(const SplitParams& params) {
  const RowTile tile(params, blockIdx.x);
  const int row = blockIdx.y * kTileRows + warp_index();
  const int parts = params.parts.value;
  const float* records =
      params.partials + (int64_t{blockIdx.x} * params.tile_rows + row) * parts * record_floats(kDepth);
  const RowResult<T, kDepth> result(params.common, tile, row);
  begin_kernel();
  if (row >= tile.rows) return;
  Partial<kDepth> partial = result.start();
#pragma unroll 1
  for (int first = 0; first < parts; first += kMostRecords)
    partial.add(records + first * record_floats(kDepth), parts - first, params.common.exponent);
  result.store(partial);
}

#define KEEL_DEFINE(type, depth)                               \
  KEEL_DEFINE_SPLIT(fma, false, FmaProducts, type, depth)      \
  extern "C" __global__ void __launch_bounds__(32 * kTileRows) \
      merge_parts_##type##_##depth(const SplitParams params) { \
    merge_parts<type, depth>(params);                          \
  }
KEEL_SPLIT_DEPTHS(KEEL_DEFINE, F16)
KEEL_SPLIT_DEPTHS(KEEL_DEFINE, BF16)
KEEL_SPLIT_DEPTHS(KEEL_DEFINE, F32)

// Only cards without the `mma` tier gather 16-bit types here, and the deepest kernel serves them.
#define KEEL_DEFINE_GATHERING_FMA(...) KEEL_DEFINE_GATHERING(fma, FmaProducts, __VA_ARGS__)
KEEL_SPLIT_DEPTHS(KEEL_DEFINE_GATHERING_FMA, F32)
KEEL_DEFINE_GATHERING_FMA(F16, 256)
KEEL_DEFINE_GATHERING_FMA(BF16, 256)

}  // namespace keel::cuda::attention
