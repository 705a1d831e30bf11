// Writes a loop program's instructions for the points that one thread handles together.
#pragma once

#include <vector>

#include "backends/cuda/loops/arguments.h"
#include "plan/loop_program.h"

namespace keel::cuda {

// An I32 position on each axis, reduced ones included.
using Point = std::vector<Value>;

class BodyWriter {
 public:
  BodyWriter(PtxWriter& ptx, Arguments& arguments, const loop::Program& program);

  // The register's value at each point. `reduced` holds the Reduce's value at each, if the register depends on it.
  Operands evaluate(loop::Register root, const std::vector<Point>& points, const Operands& reduced = {});
  // Computes those of the register's ingredients that depend on no reduced axis, so that a loop finds them ready.
  void hoist(loop::Register root, const std::vector<Point>& points);
  // Computes the program's result and stores it.
  void store(const std::vector<Point>& points, const Operands& reduced);
  // Publishes the code of a Check that failed in this thread.
  void report_fault();

 private:
  using Column = std::vector<Value>;  // one for each point

  [[nodiscard]] std::vector<bool> ingredients_of(loop::Register root) const;
  void write(const std::vector<bool>& wanted, const std::vector<Point>& points, const Operands& reduced);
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
