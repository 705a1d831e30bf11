#include "backends/cpu/loops/nest.h"

#include <algorithm>
#include <cstdlib>
#include <limits>

namespace keel::cpu {
namespace {

// Rough costs in cycles.
constexpr double kStepCost = 30;
constexpr double kRowCost = 6;
constexpr double kPartialVectorCost = 25;
constexpr double kNewStreamCost = 20;  // a row that does not follow the one before it in memory
constexpr double kVectorElementCost = 0.2;
constexpr double kWideElementCost = 0.6;
constexpr double kScalarElementCost = 1.5;
constexpr double kGatherElementCost = 4;
constexpr double kRepeatedGatherElementCost = 1.5;

constexpr int64_t kLineElements = 16;
constexpr int64_t kGuardedRows = 4;

Affine evaluate(const loop::Offset& offset, const std::vector<int64_t>& extents, SymbolValues symbols) {
  Affine affine{.base = offset.base.evaluate(symbols), .strides = std::vector<int64_t>(extents.size())};
  for (size_t axis = 0; axis < offset.strides.size(); ++axis) {
    if (extents[axis] != 1) affine.strides[axis] = offset.strides[axis].evaluate(symbols);
  }
  return affine;
}

struct SweepCost : Sweep {
  double lanes;
  double rows;

  SweepCost(const Tiling& tiling, Axes varies)
      : Sweep(tiling, varies),
        lanes(static_cast<double>(tiling.step(lane_axis))),
        rows(static_cast<double>(tiling.step(row_axis))) {}

  [[nodiscard]] double cost(double per_row, double per_element) const {
    return kStepCost + (rows * (kRowCost + per_row + (lanes * per_element)));
  }

  [[nodiscard]] double vector_cost() const {
    return cost(static_cast<int64_t>(lanes) % 8 == 0 ? 0 : kPartialVectorCost, kVectorElementCost);
  }

  [[nodiscard]] double memory_cost(const Affine& offset, bool moves_blocks, double stream_cost = kNewStreamCost) const {
    const auto along = static_cast<double>(std::abs(offset.stride(lane_axis)));
    const auto down = static_cast<double>(std::abs(offset.stride(row_axis)));
    if (along <= 1) return cost(down > lanes ? stream_cost : 0, kVectorElementCost);
    // Each cache line is shared by the elements that the tile takes from it.
    const double lines = std::min(along / kLineElements, 1.0) / (down == 1 ? std::min<double>(rows, kLineElements) : 1);
    const bool transposes = moves_blocks && down == 1 && rows >= 8 && lanes >= 8;
    return cost(0, (transposes ? 0.5 : kScalarElementCost) + (8 * lines));
  }
};

double tile_cost(const loop::Program& program, const Nest& nest, const Tiling& tiling) {
  double inner = 0;
  double outer = 0;
  // Nothing waits for a store, so a few scattered rows cost less to write than to read.
  const double stream_cost = tiling.rows <= kLineElements ? kNewStreamCost / 2 : kNewStreamCost;
  for (size_t i = 0; i < nest.stores.size(); ++i) {
    outer += SweepCost(tiling, nest.output_axes())
                 .memory_cost(nest.stores[i], can_transpose(program.outputs[i].dtype, false), stream_cost);
  }
  for (size_t i = 0; i < program.code.size(); ++i) {
    const loop::Instruction& instruction = program.code[i];
    if (std::holds_alternative<loop::Literal>(instruction.op)) continue;
    const Axes varies = std::holds_alternative<loop::Reduce>(instruction.op) ? ~Axes{0} : nest.varies[i];
    const SweepCost sweep(tiling, varies);
    double cost = size_of(instruction.type) <= 4 ? sweep.vector_cost() : sweep.cost(0, kWideElementCost);
    if (const auto* load = std::get_if<loop::Load>(&instruction.op)) {
      Axes gathered = 0;  // what the operands that vary along the lanes depend on
      for (const loop::Register operand : loop::operands_of(instruction))
        gathered |= (nest.varies[operand] & axis_bit(sweep.lane_axis)) != 0 ? nest.varies[operand] : 0;
      cost = sweep.memory_cost(nest.offsets[i], !load->guard && can_transpose(program.inputs[load->input], true));
      if (gathered != 0 && reads_long_runs(*load, nest, static_cast<loop::Register>(i), tiling))
        cost += sweep.cost(0, kVectorElementCost);
      else if (gathered != 0)
        cost += sweep.cost(0, sweep.repeats_along_rows(gathered) ? kRepeatedGatherElementCost : kGatherElementCost);
    }
    ((varies & ~nest.output_axes()) != 0 ? inner : outer) += cost;
  }
  return outer + (inner * static_cast<double>(tiling.count(nest, nest.output_rank, nest.rank())));
}

// A plain copy of whole cache lines gains nothing from being transposed in and out of a tile.
bool transposes_in_vain(const loop::Program& program, const Nest& nest, const Tiling& tiling) {
  return program.code.size() == 1 && nest.stores.size() == 1 &&
         std::holds_alternative<loop::Load>(program.code[0].op) && nest.offsets[0].stride(tiling.row_axis) == 1 &&
         nest.stores[0].stride(tiling.row_axis) == 1 && tiling.rows >= kLineElements;
}

// Several whole registers of 64 bits would overflow the first-level cache, so they get a smaller tile.
int64_t tile_elements(const loop::Program& program, const Nest& nest, Axes axes) {
  int wide = 0;
  for (size_t i = 0; i < program.code.size(); ++i)
    wide += size_of(program.code[i].type) == 8 && (nest.varies[i] & axes) == axes ? 1 : 0;
  return wide > 3 ? kTileElements / 2 : kTileElements;
}

Tiling tiling_on(const loop::Program& program, const Nest& nest, int column_axis, int row_axis) {
  const int64_t elements = tile_elements(program, nest, axis_bit(column_axis) | axis_bit(row_axis));
  const auto transposes = [&](const Affine& offset) {
    return !offset.strides.empty() && offset.stride(row_axis) == 1 && std::abs(offset.stride(column_axis)) > 1;
  };
  const int64_t width = std::max<int64_t>(nest.extents[column_axis], 1);
  const int64_t height = row_axis == kNoAxis ? 1 : std::max<int64_t>(nest.extents[row_axis], 1);
  // A transposing tile is tall enough to use whole cache lines on both sides.
  const bool tall = std::ranges::any_of(nest.stores, transposes) || std::ranges::any_of(nest.offsets, transposes);
  // Several rows share the work of a guard that they have in common.
  const auto shares_guard = [&](const loop::Instruction& instruction) {
    const auto* load = std::get_if<loop::Load>(&instruction.op);
    return load != nullptr && load->guard &&
           (nest.varies[*load->guard] & (axis_bit(column_axis) | axis_bit(row_axis))) == axis_bit(column_axis);
  };
  const int64_t least_rows = tall ? kLineElements : std::ranges::any_of(program.code, shares_guard) ? kGuardedRows : 1;
  const int64_t widest = elements / std::min(height, least_rows) / kLineElements * kLineElements;
  const int64_t columns = std::min(width, even_part(width, widest, kLineElements));
  int64_t rows = elements / columns;
  if (rows > kLineElements) rows -= rows % kLineElements;
  return {.column_axis = column_axis, .row_axis = row_axis, .columns = columns, .rows = std::min(rows, height)};
}

// A reduction with few outputs would leave threads idle. They share a long one's terms, which keeps their reads
// contiguous, and a short one's tiles cover fewer outputs.
void spread_over_threads(const Machine& machine, const Nest& nest, Tiling& tiling) {
  constexpr int64_t kLeastTilesInShare = 16;
  const int64_t threads = machine.threads_for(tiling.cycles);
  if (threads == 1) return;
  const auto tiles = [&] { return tiling.count(nest, 0, nest.output_rank); };
  const int64_t most_shares = tiling.count(nest, nest.output_rank, nest.rank()) / kLeastTilesInShare;
  if (tiles() < 2 * threads && most_shares >= 4) tiling.shares = std::min(most_shares, ceil_div(8 * threads, tiles()));
  while (tiles() * tiling.shares < 2 * threads) {
    if (tiling.row_axis < nest.output_rank && tiling.rows > 1) {
      tiling.rows = ceil_div(tiling.rows, 2);
    } else if (tiling.column_axis < nest.output_rank && tiling.columns > 4 * kLineElements) {
      tiling.columns = round_up(tiling.columns / 2, kLineElements);
    } else {
      break;
    }
  }
}

}  // namespace

Nest::Nest(const loop::Program& program, SymbolValues symbols)
    : output_rank(static_cast<int>(program.extents.size())), offsets(program.code.size()), varies(program.code.size()) {
  for (const Dim& extent : program.extents) extents.push_back(extent.evaluate(symbols));
  for (const Dim& extent : program.reduced_extents) extents.push_back(extent.evaluate(symbols));
  ensure(rank() < std::numeric_limits<Axes>::digits, "a loop nest has too many axes");
  for (const loop::Output& output : program.outputs) stores.push_back(evaluate(output.store, extents, symbols));
  for (size_t i = 0; i < program.code.size(); ++i) {
    const loop::Instruction& instruction = program.code[i];
    for (const loop::Register operand : loop::operands_of(instruction)) varies[i] |= varies[operand];
    if (const loop::Offset* offset = loop::offset_of(instruction)) {
      offsets[i] = evaluate(*offset, extents, symbols);
      for (int axis = 0; axis < rank(); ++axis) varies[i] |= offsets[i].strides[axis] != 0 ? axis_bit(axis) : 0;
    }
    if (std::holds_alternative<loop::Reduce>(instruction.op)) varies[i] = output_axes();
  }
}

Sweep::Sweep(const Tiling& tiling, Axes varies) {
  const bool by_row = (varies & axis_bit(tiling.row_axis)) != 0;
  const bool by_column = (varies & axis_bit(tiling.column_axis)) != 0;
  if (by_row || by_column) lane_axis = by_column ? tiling.column_axis : tiling.row_axis;
  if (by_row && by_column) row_axis = tiling.row_axis;
}

bool reads_long_runs(const loop::Load& load, const Nest& nest, loop::Register i, const Tiling& tiling) {
  const int axis = Sweep(tiling, nest.varies[i]).lane_axis;
  const auto varies = [&](const loop::Term& term) { return (nest.varies[term.value] & axis_bit(axis)) != 0; };
  return nest.offsets[i].stride(axis) == 1 && tiling.step(axis) >= 2 * kLineElements &&
         std::ranges::none_of(load.offset.terms, varies);
}

int64_t Tiling::count(const Nest& nest, int first, int end) const {
  int64_t tiles = 1;
  for (int axis = first; axis < end; ++axis) tiles = checked_mul(tiles, ceil_div(nest.extents[axis], step(axis)));
  return tiles;
}

Tiling choose_tiling(const Machine& machine, const loop::Program& program, const Nest& nest) {
  Tiling best{.cycles = std::numeric_limits<double>::infinity()};
  for (int column_axis = nest.rank() - 1; column_axis >= 0; --column_axis) {
    for (int row_axis = nest.rank() - 1; row_axis >= kNoAxis; --row_axis) {
      if (row_axis == column_axis) continue;
      Tiling tiling = tiling_on(program, nest, column_axis, row_axis);
      if (transposes_in_vain(program, nest, tiling)) continue;
      tiling.cycles = tile_cost(program, nest, tiling) * static_cast<double>(tiling.count(nest, 0, nest.output_rank));
      if (tiling.cycles < best.cycles) best = tiling;
    }
  }
  spread_over_threads(machine, nest, best);
  return best;
}

}  // namespace keel::cpu
