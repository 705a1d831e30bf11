// A fused region of maps, movements and reductions, as scalar code inside a nest of loops:
//
//   for each point of `extents`, and each output:  output[store] = the value of its register
//
// The CPU interprets it over tiles and the GPU compiles it to PTX. Instruction i defines register i and reads only
// earlier ones. Registers have one of the types of register_type().
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "base/dtype.h"
#include "base/scalar_ops.h"
#include "shape/dim.h"

namespace keel::loop {

using Register = int;

struct Term {
  Register value = 0;  // has the type of the sum that it is part of
  Dim stride;

  bool operator==(const Term&) const = default;
};

// base + the sum of strides[axis] * (position on that axis) + the sum of the terms. Strides may be zero or negative.
struct Offset {
  Dim base;
  std::vector<Dim> strides;  // one for each of `extents`, then one for each of `reduced_extents`
  std::vector<Term> terms;

  bool operator==(const Offset&) const = default;
};

// The register's bit pattern, zero-extended; a Bool is 0 or 1.
struct Literal {
  uint64_t bits = 0;

  bool operator==(const Literal&) const = default;
};

// The offset itself, as an I32 or I64.
struct Index {
  Offset offset;

  bool operator==(const Index&) const = default;
};

// An element of an input, widened to its register type. The offset counts elements and has the target's index type.
// Where the Bool `guard` is false the offset may lie anywhere: nothing is read, and the result is 0.
struct Load {
  int input = 0;
  Offset offset;
  std::optional<Register> guard;

  bool operator==(const Load&) const = default;
};

// As scalar::apply and scalar::compare define it. Bool operands occur only with Not, And, Or, Xor and Select.
struct Apply {
  MapOp op = MapOp::Add;
  std::vector<Register> operands;

  bool operator==(const Apply&) const = default;
};

// From one register type to another, as scalar::convert defines it.
struct Convert {
  Register value = 0;

  bool operator==(const Convert&) const = default;
};

// The value after a trip through the narrower type `storage`: floats round, integers wrap.
struct Narrow {
  Register value = 0;
  DType storage = DType::F16;

  bool operator==(const Narrow&) const = default;
};

// Yields `value`. Where the Bool `valid` is false it also leaves `fault` (never 0) for Stream::take_fault().
struct Check {
  Register value = 0;
  Register valid = 0;
  uint32_t fault = 0;

  bool operator==(const Check&) const = default;
};

// Combines `value` (never a Bool) over all of `reduced_extents`, in any order. An instruction that depends on a
// reduced axis is used only on the way to a Reduce. `value` itself need not depend on one. The Reduces of a
// program have one type, and none depends on another.
struct Reduce {
  ReduceOp op = ReduceOp::Sum;
  Register value = 0;

  bool operator==(const Reduce&) const = default;
};

struct Instruction {
  DType type = DType::F32;
  std::variant<Literal, Index, Load, Apply, Convert, Narrow, Check, Reduce> op;

  bool operator==(const Instruction&) const = default;
};

struct Output {
  DType dtype = DType::F32;
  Register value = 0;  // has the register type of `dtype`
  Offset store;        // has no terms and no stride on a reduced axis

  bool operator==(const Output&) const = default;
};

// Operands: the inputs, then the outputs. Each is aligned to TargetTraits::alignment and to its element size. Several
// outputs may write different elements of one tensor.
struct Program {
  std::vector<DType> inputs;
  std::vector<Dim> extents;          // outermost first, at least one; neighbours are already merged where possible
  std::vector<Dim> reduced_extents;  // at least one if there is a Reduce, else none; their product may be 0
  std::vector<Instruction> code;     // every instruction is used
  std::vector<Output> outputs;       // at least one

  bool operator==(const Program&) const = default;
};

// The registers that Reduces define, in order.
std::vector<Register> reductions_of(const Program& program);

// The registers that an instruction reads.
std::vector<Register> operands_of(const Instruction& instruction);

// Null unless the instruction is an Index or a Load.
const Offset* offset_of(const Instruction& instruction);
inline Offset* offset_of(Instruction& instruction) {
  return const_cast<Offset*>(offset_of(std::as_const(instruction)));
}

std::string to_string(const Program& program);

}  // namespace keel::loop
