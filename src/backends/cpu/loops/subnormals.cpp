#include "backends/cpu/loops/subnormals.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/overloaded.h"

namespace keel::cpu {
namespace {

bool is_other_float(DType dtype) { return is_float(dtype) && dtype != DType::F32; }

bool is_ordinary(const loop::Literal& literal) {
  const float size = std::abs(std::bit_cast<float>(static_cast<uint32_t>(literal.bits)));
  return size == 0 || std::isinf(size) || (size > 0x1p-40F && size < 0x1p40F);
}

bool multiplies(MapOp op) {
  using enum MapOp;
  return op == Mul || op == Div || op == Exp || op == Erf || op == Tanh || op == Sigmoid || op == Sin || op == Cos;
}

bool only_adds_or_chooses(MapOp op) {
  using enum MapOp;
  return op == Neg || op == Abs || op == RoundEven || op == Add || op == Sub || op == Min || op == Max || op == Select;
}

}  // namespace

bool gains_from_flushing(const loop::Program& program) {
  bool gains = false;
  const auto is_float32 = [&](loop::Register value) { return program.code[value].type == DType::F32; };
  const auto tolerates = [&](const loop::Instruction& instruction) {
    const auto by_kind = Overloaded{
        [&](const loop::Literal& literal) { return instruction.type != DType::F32 || is_ordinary(literal); },
        [&](const loop::Apply& apply) {
          if (!is_float32(apply.operands.back())) return true;
          gains = gains || multiplies(apply.op);
          if (apply.op == MapOp::Div) return std::holds_alternative<loop::Literal>(program.code[apply.operands[1]].op);
          return multiplies(apply.op) || only_adds_or_chooses(apply.op);
        },
        [&](const loop::Convert& from) { return instruction.type != DType::Bool || !is_float32(from.value); },
        [](const loop::Narrow& narrow) { return !is_other_float(narrow.storage); },
        [](const auto&) { return true; },
    };
    return !is_other_float(instruction.type) && std::visit(by_kind, instruction.op);
  };
  return std::ranges::none_of(program.outputs, is_other_float, &loop::Output::dtype) &&
         std::ranges::none_of(program.inputs, is_other_float) && std::ranges::all_of(program.code, tolerates) && gains;
}

}  // namespace keel::cpu
