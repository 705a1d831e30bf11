// A loop program with its sizes known, and the choice of the tile that it is interpreted over.
#pragma once

#include <cstdint>
#include <vector>

#include "backends/cpu/device/device.h"
#include "plan/loop_program.h"

namespace keel::cpu {

// A set of a nest's axes, a bit for each.
using Axes = uint64_t;

constexpr int kNoAxis = -1;
constexpr Axes axis_bit(int axis) { return axis == kNoAxis ? 0 : Axes{1} << axis; }

// loop::Offset without its terms. The stride is 0 on an axis of extent 1.
struct Affine {
  int64_t base = 0;
  std::vector<int64_t> strides;

  [[nodiscard]] int64_t stride(int axis) const { return axis == kNoAxis ? 0 : strides[axis]; }
};

struct Nest {
  Nest(const loop::Program& program, SymbolValues symbols);

  std::vector<int64_t> extents;  // the output's axes, then the reduced ones
  int output_rank = 0;
  std::vector<Affine> offsets;  // of each instruction that has one
  std::vector<Axes> varies;     // the axes that each register depends on
  std::vector<Affine> stores;   // of each output

  [[nodiscard]] int rank() const { return static_cast<int>(extents.size()); }
  [[nodiscard]] Axes output_axes() const { return axis_bit(output_rank) - 1; }
};

// A tile's registers should stay in the first-level cache, yet be long enough to hide the cost of interpreting.
constexpr int64_t kTileElements = 2048;
static_assert(kTileElements * sizeof(int64_t) <= kZeroBytes);

// Whether a load or a store can transpose blocks of such elements, rather than move them one by one.
inline bool can_transpose(DType storage, bool is_load) {
  return storage == DType::F32 || storage == DType::I32 || (is_load && (storage == DType::U8 || storage == DType::I8));
}

// A tile is `rows` positions on one axis by `columns` on another. Either may be a reduced axis.
struct Tiling {
  int column_axis = 0;
  int row_axis = kNoAxis;
  int64_t columns = 1;
  int64_t rows = 1;
  int64_t shares = 1;  // into which the reduced tiles of each output tile are cut, for different threads
  double cycles = 0;   // an estimate for the whole nest

  [[nodiscard]] int64_t step(int axis) const {
    if (axis == column_axis) return columns;
    return axis == row_axis ? rows : 1;
  }
  // How many tiles cover the axes [first, end).
  [[nodiscard]] int64_t count(const Nest& nest, int first, int end) const;
};

// How a value that depends on the axes `varies` is computed in a tile: as one element, one row, or all the rows. One
// that varies only from row to row is computed as a single row, so it too fills vectors.
struct Sweep {
  Sweep() = default;
  Sweep(const Tiling& tiling, Axes varies);

  int lane_axis = kNoAxis;
  int row_axis = kNoAxis;

  // Whether there are rows, and a value that depends on those axes is the same in each.
  [[nodiscard]] bool repeats_along_rows(Axes varies) const {
    return row_axis != kNoAxis && (varies & axis_bit(row_axis)) == 0;
  }

  bool operator==(const Sweep&) const = default;
};

// Whether the load that defines register `i` reads long rows of adjacent elements, wherever its guard lets it.
bool reads_long_runs(const loop::Load& load, const Nest& nest, loop::Register i, const Tiling& tiling);

// The cheapest pair of axes, by an estimate of each instruction's cost.
Tiling choose_tiling(const Machine& machine, const loop::Program& program, const Nest& nest);

}  // namespace keel::cpu
