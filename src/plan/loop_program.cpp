#include "plan/loop_program.h"

#include "base/overloaded.h"
#include "base/scalar_names.h"

namespace keel::loop {
namespace {

std::string to_string(const Offset& offset) {
  std::vector<std::string> parts;
  for (size_t axis = 0; axis < offset.strides.size(); ++axis) {
    if (offset.strides[axis] != 0) parts.push_back(formatted("({})*i{}", offset.strides[axis], axis));
  }
  for (const Term& term : offset.terms) parts.push_back(formatted("({})*r{}", term.stride, term.value));
  if (offset.base != 0 || parts.empty()) parts.push_back(keel::to_string(offset.base));
  return joined(parts, " + ");
}

std::string to_string(const Instruction& instruction) {
  return std::visit(
      Overloaded{
          [](const Literal& literal) { return formatted("{:#x}", literal.bits); },
          [](const Index& index) { return to_string(index.offset); },
          [](const Load& load) {
            return formatted("in{}[{}]{}", load.input, to_string(load.offset),
                             load.guard ? formatted(" if r{}", *load.guard) : "");
          },
          [](const Apply& apply) { return formatted("{} r{}", apply.op, joined(apply.operands, ", r")); },
          [](const Convert& convert) { return formatted("convert r{}", convert.value); },
          [](const Narrow& narrow) { return formatted("narrow r{} to {}", narrow.value, narrow.storage); },
          [](const Check& check) { return formatted("r{} check r{}", check.value, check.valid); },
          [](const Reduce& reduce) { return formatted("reduce_{} r{}", reduce.op, reduce.value); },
      },
      instruction.op);
}

}  // namespace

const Offset* offset_of(const Instruction& instruction) {
  if (const auto* index = std::get_if<Index>(&instruction.op)) return &index->offset;
  const auto* load = std::get_if<Load>(&instruction.op);
  return load != nullptr ? &load->offset : nullptr;
}

std::vector<Register> reductions_of(const Program& program) {
  std::vector<Register> reductions;
  for (Register i = 0; i < std::ssize(program.code); ++i) {
    if (std::holds_alternative<Reduce>(program.code[i].op)) reductions.push_back(i);
  }
  return reductions;
}

std::vector<Register> operands_of(const Instruction& instruction) {
  using Registers = std::vector<Register>;
  Registers operands =
      std::visit(Overloaded{
                     [](const Literal&) { return Registers{}; },
                     [](const Index&) { return Registers{}; },
                     [](const Load& load) { return load.guard ? Registers{*load.guard} : Registers{}; },
                     [](const Apply& apply) { return apply.operands; },
                     [](const Check& check) { return Registers{check.value, check.valid}; },
                     [](const auto& unary) { return Registers{unary.value}; },
                 },
                 instruction.op);
  if (const Offset* offset = offset_of(instruction)) {
    for (const Term& term : offset->terms) operands.push_back(term.value);
  }
  return operands;
}

std::string to_string(const Program& program) {
  std::string text = formatted("for [{}]", joined(program.extents, ", "));
  if (!program.reduced_extents.empty()) text += formatted(" reducing [{}]", joined(program.reduced_extents, ", "));
  for (size_t i = 0; i < program.code.size(); ++i) {
    text += formatted("\n    r{}: {} = {}", i, program.code[i].type, to_string(program.code[i]));
  }
  for (size_t i = 0; i < program.outputs.size(); ++i) {
    const auto& [dtype, value, store] = program.outputs[i];
    text += program.outputs.size() == 1 ? formatted("\n    out[{}]: {}", to_string(store), dtype)
                                        : formatted("\n    out{}[{}]: {} = r{}", i, to_string(store), dtype, value);
  }
  return text;
}

}  // namespace keel::loop
