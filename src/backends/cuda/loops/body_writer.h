// Writes a loop program's instructions for the points that one thread handles together.
#pragma once

#include <vector>

#include "backends/cuda/loops/arguments.h"
#include "plan/loop_program.h"

namespace keel::cuda {

// An I32 position on each axis, reduced ones included.
using Point = std::vector<Value>;
using Registers = std::vector<loop::Register>;

class BodyWriter {
 public:
  BodyWriter(PtxWriter& ptx, Arguments& arguments, const loop::Program& program);

  // Each register's value at each point. `reduced` holds the same for each Reduce, if the registers depend on any.
  std::vector<Operands> evaluate(const Registers& roots, const std::vector<Point>& points,
                                 const std::vector<Operands>& reduced = {});
  // Computes those of the registers' ingredients that depend on no reduced axis, so that a loop finds them ready.
  void hoist(const Registers& roots, const std::vector<Point>& points);
  // Computes the program's outputs and stores them.
  void store(const std::vector<Point>& points, const std::vector<Operands>& reduced);
  // Publishes the code of a Check that failed in this thread.
  void report_fault();

 private:
  using Column = std::vector<Value>;  // one for each point

  [[nodiscard]] std::vector<bool> ingredients_of(const Registers& roots) const;
  void write(const std::vector<bool>& wanted, const std::vector<Point>& points, const std::vector<Operands>& reduced);
  Column write_load(const loop::Load& load, const std::vector<Point>& points);
  Value write_scalar(const loop::Instruction& instruction, const Point& point, size_t index);
  Operand write_map(const loop::Apply& apply, size_t index);
  Value write_offset(const loop::Offset& offset, DType type, const Point& point, size_t index);
  Operand operand(loop::Register source, size_t index);
  [[nodiscard]] DType type_of(loop::Register source) const { return program_.code[source].type; }

  PtxWriter& ptx_;
  Arguments& arguments_;
  const loop::Program& program_;
  std::vector<Column> values_;
  Operand fault_;  // empty if the program has no Check
};

}  // namespace keel::cuda
