// Attention that splits the keys, on the tensor cores of sm_80 and later, for 16-bit types.
#include "backends/cuda/kernels/attention/split.cuh"
#include "backends/cuda/kernels/product/warp_mma.cuh"

namespace keel::cuda::attention {

// The two products, in the layouts of split_tiles.cuh.
template <class T, int kDepth, class Tile>
class MmaProducts {
 public:
  using Query = T;

  KEEL_DEVICE void fetch_keys(const KeyTile<T>& tile, int depth) {
#pragma unroll
    for (int i = 0; i < kDepth / 16; ++i) {
      const int key = lane_group() + i % 2 * 8;
      const int column = i / 2 * 32 + 8 * lane_in_group();
      fetch(keys_[i % 2][i / 2], tile.key(key, 8 * lane_in_group()) + i / 2 * 32, key < tile.count && column < depth);
    }
  }

  KEEL_DEVICE void fetch_values(const KeyTile<T>& tile, int depth) {
#pragma unroll
    for (int i = 0; i < kDepth / 16; ++i) {
      const int key = key_of(i % 4);
      const int column = i / 4 * 64 + 8 * lane_group();
      fetch(values_[i / 4][i % 4], tile.value(key, 8 * lane_group()) + i / 4 * 64, key < tile.count && column < depth);
    }
  }

  // The codes wait in the registers of their numbers.
  KEEL_DEVICE void fetch_keys(const GatheredTile<T>& tile, int depth) {
    const char* const rows[2] = {tile.row(0, tile.within(lane_group())), tile.row(0, tile.within(lane_group() + 8))};
    fetch_codes(tile.coding(0), rows, 8 * lane_in_group(), depth,
                [&](int row, int j) -> uint4& { return keys_[row][j]; });
  }

  KEEL_DEVICE void fetch_values(const GatheredTile<T>& tile, int depth) {
    const auto own = [&](int i) { return tile.row(1, tile.within(key_of(i))); };
    const char* const rows[4] = {own(0), own(1), own(2), own(3)};
    fetch_codes(tile.coding(1), rows, 8 * lane_group(), depth,
                [&](int row, int j) -> uint4& { return values_[j][row]; });
  }

  KEEL_DEVICE void score(float (&scores)[4], const char* queries, int rows, const Tile& tile, int depth) {
    if constexpr (kIsGathered)
      decode<2>(tile, 0, 8 * lane_in_group(), depth, [&](int row, int j) -> uint4& { return keys_[row][j]; });
    const auto* own = reinterpret_cast<const uint4*>(queries + min(lane_group(), rows - 1) * query_row_bytes(kDepth));
    // The 16 rows of a product are the 8 twice, with half of each piece of a query, so each product is half used.
    float dots[2][2][4] = {};
#pragma unroll
    for (int j = 0; j < kDepth / 32; ++j) {
      const uint4 q = own[4 * j + lane_in_group()];
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const uint4& k = keys_[half][j];
        multiply_add<T, false>(dots[half][0], {q.x, q.z, q.y, q.w}, k.x, k.y);
        multiply_add<T, false>(dots[half][1], {q.x, q.z, q.y, q.w}, k.z, k.w);
      }
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) scores[i] = dots[i / 2][0][i % 2] + dots[i / 2][1][2 + i % 2];
  }

  KEEL_DEVICE void add_values(TileSums<kDepth>& sums, const float (&weights)[4], const Tile& tile, int depth) {
    if constexpr (kIsGathered)
      decode<4>(tile, 1, 8 * lane_group(), depth, [&](int row, int j) -> uint4& { return values_[j][row]; });
    const bool hides = fminf(fminf(weights[0], weights[1]), fminf(weights[2], weights[3])) == kUnread;
    if (__any_sync(~0U, hides) && __any_sync(~0U, !has_finite_values()))
      return add_read_values<kDepth>(sums, weights, tile, depth);
    // A NaN weight is lost here, but it is in the row's total.
    const uint32_t low = pack<T>(fmaxf(weights[0], 0), fmaxf(weights[1], 0));
    const uint32_t high = pack<T>(fmaxf(weights[2], 0), fmaxf(weights[3], 0));
#pragma unroll
    for (int i = 0; i < kDepth / 16; ++i) {
      // Two columns of the keys `first` and `first + 1` become one column of both.
      const auto column = [&](int first, int which) {
        return __byte_perm(word(values_[i / 4][first], i % 4), word(values_[i / 4][first + 1], i % 4),
                           which == 0 ? 0x5410 : 0x7632);
      };
      multiply_add<T, false>(sums[i / 4][i % 4], {column(0, 0), column(0, 1), column(2, 0), column(2, 1)}, low, high);
    }
  }

 private:
  static constexpr bool kIsF16 = std::is_same_v<T, F16>;
  static constexpr bool kIsGathered = std::is_same_v<Tile, GatheredTile<T>>;

  // A lane holds pieces of kRows rows, which begin at `column` and lie 16 * kRows apart.
  template <int kRows, class Piece>
  KEEL_DEVICE static void fetch_codes(CacheCoding coding, const char* const (&rows)[kRows], int column, int depth,
                                      const Piece& piece) {
    with_coding(coding == CacheCoding::Float8 ? CacheCoding::Int8 : coding, [&]<CacheCoding kCoding>() {
#pragma unroll
      for (int i = 0; i < kDepth / 16; ++i) {
        const int at = column + i / kRows * 16 * kRows;
        piece(i % kRows, i / kRows) = at < depth ? load_codes<kCoding>(rows[i % kRows], at) : uint4{};
      }
    });
  }

  template <int kRows, class Piece>
  KEEL_DEVICE static void decode(const Tile& tile, int which, int column, int depth, const Piece& piece) {
    with_coding(tile.coding(which), [&]<CacheCoding kCoding>() {
#pragma unroll
      for (int j = 0; j < (kCoding == CacheCoding::Plain ? 0 : kDepth / 16 / kRows); ++j) {
        float scales[8] = {};
        if (const int at = column + j * 16 * kRows; at < depth) load_eight(tile.scales(which) + at, scales);
#pragma unroll
        for (int row = 0; row < kRows; ++row) {
          float x[8];
          decode_eight<kCoding>(piece(row, j), scales, x);
          piece(row, j) = {pack<T>(x[0], x[1]), pack<T>(x[2], x[3]), pack<T>(x[4], x[5]), pack<T>(x[6], x[7])};
        }
      }
    });
  }

  // The columns past the depth stay 0. The keys past a tile's end keep an earlier tile's numbers, and are hidden.
  KEEL_DEVICE static void fetch(uint4& piece, const T* from, bool exists) {
    if (exists) piece = *reinterpret_cast<const uint4*>(from);
  }

  KEEL_DEVICE static uint32_t word(const uint4& piece, int i) {
    return i == 0 ? piece.x : i == 1 ? piece.y : i == 2 ? piece.z : piece.w;
  }

  // One more than the greatest exponent carries into the sign.
  KEEL_DEVICE bool has_finite_values() const {
    uint32_t carries = 0;
#pragma unroll
    for (int i = 0; i < kDepth / 4; ++i)
      carries |= (word(values_[i / 16][i / 4 % 4], i % 4) & 0x7fff7fff) + (kIsF16 ? 0x04000400 : 0x00800080);
    return (carries & 0x80008000) == 0;
  }

  uint4 keys_[2][kDepth / 32] = {};
  uint4 values_[kDepth / 64][4] = {};
};

#define KEEL_DEFINE(...) \
  KEEL_DEFINE_SPLIT(mma, true, MmaProducts, __VA_ARGS__) KEEL_DEFINE_GATHERING(mma, MmaProducts, __VA_ARGS__)
KEEL_SPLIT_DEPTHS(KEEL_DEFINE, F16)
KEEL_SPLIT_DEPTHS(KEEL_DEFINE, BF16)

}  // namespace keel::cuda::attention
