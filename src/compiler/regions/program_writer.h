// Writes a loop program: index arithmetic on its axes, instructions without duplicates, and a final tidying.
#pragma once

#include <optional>
#include <vector>

#include "plan/loop_program.h"
#include "shape/shape.h"

namespace keel::compiler {

// A position along one axis of a value, as a function of the loop's axes. Missing strides are 0.
using Position = loop::Offset;
using Positions = std::vector<Position>;

Position operator+(Position a, const Position& b);
Position operator*(Position a, const Dim& factor);
// base + the sum of positions[i] * strides[i].
Position flattened(const Positions& positions, const std::vector<Dim>& strides, const Dim& base = 0);

// The loop axes into which each wanted axis is split. A region that reshapes is written again after each new split,
// until its positions need no division.
using AxisSplits = std::vector<Shape>;

class ProgramWriter {
 public:
  ProgramWriter(DType index_type, AxisSplits splits) : index_type_(index_type), splits_(std::move(splits)) {}

  // A position that runs over [0, extent). All parallel axes must come before any reduced one.
  Position add_axis(const Dim& extent, bool reduced);
  // The positions in `shape` of the element with this row-major number.
  Positions unflattened(Position number, const Shape& shape);
  // Set if unflattened() found that splitting an axis would spare it a division.
  [[nodiscard]] const std::optional<AxisSplits>& better_splits() const { return better_splits_; }

  [[nodiscard]] DType index_type() const { return index_type_; }
  [[nodiscard]] const loop::Instruction& operator[](loop::Register value) const { return code_[value]; }

  loop::Register write(loop::Instruction instruction);
  loop::Register index(const Position& position) { return write({index_type_, loop::Index{position}}); }
  loop::Register apply(MapOp op, std::vector<loop::Register> operands);
  loop::Register convert(loop::Register value, DType type);
  // The value as it would be after being stored as `storage`.
  loop::Register narrow(loop::Register value, DType storage);

  // Leaves Program::inputs to the caller.
  loop::Program finish(std::vector<loop::Output> outputs);

 private:
  struct Axis {
    Dim extent;
    size_t wanted = 0;  // its place in the splits
    size_t part = 0;
  };

  std::optional<std::pair<Position, Position>> divided_exactly(const Position& number, const Dim& divisor);
  void ask_to_split(const Axis& axis, const Dim& inner);

  DType index_type_;
  AxisSplits splits_;
  std::optional<AxisSplits> better_splits_;
  size_t wanted_axes_ = 0;
  size_t parallel_axes_ = 0;
  std::vector<Axis> axes_;
  std::vector<loop::Instruction> code_;
};

}  // namespace keel::compiler
