#include "backends/cuda/ops/gemv_geometry.h"

#include <algorithm>
#include <bit>
#include <functional>
#include <span>

#include "base/checked.h"

namespace keel::cuda::gemv {
namespace {

// Rows that start half the banks apart are read without conflicts.
constexpr int64_t kBankBytes = 128;

// Uses whole waves of blocks even where a few less would take no more tiles each. A multiprocessor that one kernel
// leaves empty is given two blocks of the next, and is then slower than the others.
int64_t share_columns(std::span<Matrix> matrices, int64_t most_columns, int64_t wave) {
  int64_t columns = 0;
  int64_t fewest = 0;
  for (const Matrix& matrix : matrices) {
    columns += matrix.n;
    fewest += ceil_div(matrix.n, most_columns);
  }
  int64_t left = std::min(round_up(fewest, wave), columns);
  int64_t used = 0;
  for (Matrix& matrix : matrices) {
    const int64_t least = ceil_div(matrix.n, most_columns);
    fewest -= least;
    const int64_t blocks = std::max(std::min({left * matrix.n / columns, left - fewest, int64_t{matrix.n}}), least);
    matrix.first_block = static_cast<int>(used);
    matrix.columns = static_cast<int>(matrix.n / blocks);
    matrix.longer_blocks = static_cast<int>(matrix.n % blocks);
    used += blocks;
    left -= blocks;
    columns -= matrix.n;
  }
  return used;
}

}  // namespace

LaunchShape divide_work(Params& params, const Variant& variant, int64_t norm_vectors, const Room& room) {
  const int64_t rows = std::min<int64_t>(variant.most_rows, std::bit_ceil(static_cast<unsigned>(params.rows)));
  const int64_t groups = ceil_div(params.rows, rows);
  const std::span matrices(params.matrices,
                           params.gated ? 1 : std::ranges::count_if(params.matrices, std::identity(), &Matrix::n));
  const int64_t tile = params.gated ? kTileRows / 2 : kTileRows;
  const int64_t slot_bytes = rows * kTileRows * static_cast<int64_t>(sizeof(float));
  const int64_t segment = variant.segment;
  const int64_t norm_bytes = segment * static_cast<int64_t>(sizeof(float));
  const int64_t segment_bytes = (rows * segment * variant.element_bytes) + (norm_vectors * norm_bytes);
  const int64_t usable_bytes = room.shared_bytes - (rows * kBankBytes);
  // The sums may take a quarter of the shared memory, or what x leaves.
  const int64_t spare_bytes = usable_bytes - (ceil_div(params.k, segment) * segment_bytes);
  const int64_t most_tiles = std::max<int64_t>((std::max(room.shared_bytes / 4, spare_bytes) / slot_bytes) - kWarps, 1);
  const int64_t blocks = share_columns(matrices, most_tiles * tile, std::max<int64_t>(room.blocks / groups, 1));
  int64_t tiles = 0;
  for (const Matrix& matrix : matrices)
    tiles = std::max(tiles, ceil_div(matrix.columns + (matrix.longer_blocks > 0 ? 1 : 0), tile));

  const int64_t sums_bytes = (tiles + kWarps) * slot_bytes;
  const int64_t most_segments = (usable_bytes - sums_bytes) / segment_bytes;
  const int64_t chunks = ceil_div(ceil_div(params.k, segment), most_segments);
  const int64_t segments = ceil_div(params.k, segment * chunks);

  params.group_rows = static_cast<int>(rows);
  params.team_threads = static_cast<int>(kThreads / rows);
  params.norm.share = 1 / static_cast<float>(params.k * rows);
  params.chunks = static_cast<int>(chunks);
  params.segments = product::make_divisor(segments);
  params.run = product::make_divisor(ceil_div(tiles * segments, kWarps));
  params.x_pitch = static_cast<int>((segments * segment * variant.element_bytes) + (kBankBytes / 2));
  params.scale_offset = static_cast<int>(rows * params.x_pitch);
  params.shift_offset = static_cast<int>(params.scale_offset + (norm_vectors > 1 ? segments * norm_bytes : 0));
  params.sums_offset = static_cast<int>(params.scale_offset + (norm_vectors * segments * norm_bytes));
  return {.blocks = {groups, blocks}, .threads = {kThreads}, .shared_bytes = params.sums_offset + sums_bytes};
}

}  // namespace keel::cuda::gemv
