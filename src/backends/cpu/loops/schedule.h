// A loop program as lists of steps over one tile, with a place in scratch memory for each register.
//
// For each tile of the output: `before`; then `inner` for each tile of the reduced axes, with `flush` after every
// `flush_period` of them and after the last; then `after`.
//
// If threads share the reduced tiles, each share ends with `save` in place of `after`. The tile is then finished by
// `before`, `merge` for each share in order, and `after`.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "backends/cpu/kernels/element_table.h"
#include "backends/cpu/loops/nest.h"

namespace keel::cpu {

static_assert(kTileElements <= kMostTrueFlags);

// A register as one step sees it.
struct Use {
  loop::Register value = 0;
  bool uniform = false;  // it does not vary along the step's lanes
  int64_t stride = 0;    // for a term of an offset
};

enum class StepKind : std::uint8_t {
  Map,     // calls `function`; folds and copies are maps too
  Test,    // a map that tests indices against one size, and writes no flags if all pass
  Check,   // its operands are the value and the flag; `function` copies the value, or is null to share its place
  Index,   // its operands are the terms
  Borrow,  // a load that points the register at the input's own rows
  Load,    // a load that copies, with `function` if it has one; the operands of both are the terms
  Aim,     // points the register at an output, ahead of the step that computes it
  Store,
};

struct Step {
  StepKind kind = StepKind::Map;
  Sweep sweep;
  Use result;  // for a Store, what it stores
  std::vector<Use> operands;
  std::optional<Use> row_guard, lane_guard;  // a load needs both to hold; the first is uniform

  TileFunction function = nullptr;
  MapOp op = MapOp::Add;
  uint32_t fault = 0;

  // For the steps that have an offset.
  Affine offset;
  int tensor = 0;
  DType storage = DType::F32;
  int64_t element_bytes = 0;
  Mover mover{};
  Indexer indexer{};
  std::optional<size_t> pattern;  // among the schedule's
  bool gathers = false;           // a term or the guard varies along the lanes
  bool transposes = false;        // its elements are adjacent from row to row, and move in blocks
  bool pads_lanes = false;        // it copies the runs of adjacent elements that its guard allows, and fills the rest
  std::vector<std::byte> filler;  // for a load that pads, a row to use in place of zeros

  [[nodiscard]] const std::byte* masked_row() const { return filler.empty() ? zeros() : filler.data(); }
};

// Offsets along the lanes that all the rows of a tile share, as do loads with the same terms. A thread keeps them for
// as long as they hold.
struct LanePattern {
  enum class Changes : std::uint8_t { WithLength, WithLanePosition, WithTile };

  Changes changes = Changes::WithTile;
  int64_t offsets = 0, windows = 0, picks = 0;  // places in a thread's scratch
};

struct Slot {
  DType type = DType::F32;
  Sweep sweep;
  std::optional<uint64_t> literal;
  int64_t offset = 0;     // in a thread's scratch: the elements, or a borrowed register's table of rows
  int64_t row_bytes = 0;  // 0 if it is the same for all rows of the tile
};

struct Schedule {
  Schedule(const Machine& machine, const loop::Program& program, SymbolValues symbols);

  Nest nest;
  Tiling tiling;
  std::vector<Slot> slots;  // one for each register; a reduction adds some to the program's
  std::vector<Step> before, inner, flush, after;
  std::vector<Step> save, merge;  // the registers that `save` writes have their places in `share_layout`
  std::vector<LanePattern> patterns;
  int64_t reduced_tiles = 0;
  int64_t flush_period = 1;
  bool streams = false;  // some step is an ElementTable::streamer
  ScratchLayout layout, share_layout;
};

}  // namespace keel::cpu
