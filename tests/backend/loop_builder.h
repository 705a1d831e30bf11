// Builds loop programs together with the data to run them on.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "backend/runner.h"

namespace keel::test {

// Makes the contents of an input.
using Fill = std::function<Array(Random& random, DType dtype, int64_t size)>;

// In [low, high); a Bool is 0 or 1.
Fill uniform(double low = -4, double high = 4);
// The type's corner values up to the magnitude `limit`, each repeated `run` times, in a cycle; random values from
// element kSpecials^2 on. Runs of 1 and of kSpecials thus meet in every pair. There are no float32 subnormals.
Fill specials(int64_t run = 1, double limit = 1e308);
constexpr int64_t kSpecials = 40;

struct LoopCase {
  struct Input {
    Dim size;
    Fill fill;
  };

  std::string name;
  loop::Program program;
  std::vector<Input> inputs;
  std::vector<Dim> output_sizes;
  std::vector<Sizes> all_sizes;
  Tolerance tolerance;

  [[nodiscard]] Inputs make_inputs(const Sizes& sizes) const;
};

// Each instruction's method returns its register. The last instruction is the first output.
class LoopBuilder {
 public:
  using Register = loop::Register;

  LoopBuilder(std::string name, std::vector<Dim> extents, std::vector<Dim> reduced_extents = {});

  // A new input, dense over all the axes.
  Register input(DType dtype, Fill fill = uniform());
  // A new input of `size` elements.
  Register load(DType dtype, const Dim& size, loop::Offset offset, Fill fill = uniform(),
                std::optional<Register> guard = {});
  // The input that `load` reads, at another offset.
  Register load_again(Register load, loop::Offset offset);
  Register literal(DType type, double value);
  Register index(DType type, loop::Offset offset);
  Register apply(MapOp op, std::vector<Register> operands);
  Register convert(Register value, DType type);
  Register narrow(Register value, DType storage);
  Register check(Register value, Register valid, uint32_t fault);
  Register reduce(ReduceOp op, Register value);
  // Whether 0 <= value < limit.
  Register in_range(Register value, const Dim& limit);

  // Into an output of `size` elements. Without this call the output is dense.
  void store(const Dim& size, loop::Offset offset);
  // A further output, which is dense unless it is given a size and an offset.
  void also_store(Register value, DType dtype);
  void also_store(Register value, DType dtype, const Dim& size, loop::Offset offset);
  LoopCase finish(DType output, std::vector<Sizes> all_sizes = {{}}, Tolerance tolerance = {});

 private:
  Register add(loop::Instruction instruction);
  [[nodiscard]] DType type_of(Register value) const { return case_.program.code.at(value).type; }
  [[nodiscard]] loop::Offset completed(loop::Offset offset) const;

  LoopCase case_;
};

// Strides that are left out are 0.
loop::Offset at(std::vector<Dim> strides, const Dim& base = 0, std::vector<loop::Term> terms = {});

}  // namespace keel::test
