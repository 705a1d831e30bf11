#include "runtime/in_place.h"

#include <algorithm>
#include <limits>

#include "base/overloaded.h"
#include "plan/composite.h"

namespace keel::runtime {
namespace {

bool can_fault(const Operation& operation) {
  if (const auto* composite = std::get_if<operation::Composite>(&operation)) return !composite->kind->faults().empty();
  const auto* program = std::get_if<loop::Program>(&operation);
  return program != nullptr && std::ranges::any_of(program->code, [](const loop::Instruction& instruction) {
           return std::holds_alternative<loop::Check>(instruction.op);
         });
}

}  // namespace

InPlaceRules::InPlaceRules(const Plan& plan, const Segment& segment, std::span<const int> steps)
    : segment_(segment), uses_(plan.buffers.size()) {
  for (const int index : steps) {
    const Step& step = segment.steps[index];
    for (const StepOperand& operand : step.operands) {
      if (operand.buffer == kNoBuffer) continue;
      Uses& uses = uses_[operand.buffer];
      if (uses.count++ == 0) uses.first = index;
      uses.last = index;
    }
    note_ties(step, index);
    if (can_fault(step.operation)) last_faulting_step_ = index;
  }
  // What earlier segments have read of the old value would differ in a second run.
  for (const Segment& earlier : plan.segments) {
    if (&earlier == &segment) break;
    const auto note_read = [&](BufferId id) {
      if (id != kNoBuffer) uses_[id].is_read_earlier = true;
    };
    for (const Step& step : earlier.steps) {
      for (const StepOperand& operand : step.operands) note_read(operand.buffer);
    }
    std::visit(Overloaded{[](std::monostate) {}, [&](const ReadSymbols& read) { note_read(read.buffer); },
                          [&](const HostCall& call) {
                            for (const Port& input : call.inputs) note_read(input.buffer);
                          },
                          [&](const auto& nested) { std::ranges::for_each(nested.inputs, note_read); }},
               earlier.ending);
  }
  for (const Port& output : plan.outputs) {
    if (plan.buffers[output.buffer].kind != Buffer::Kind::External) continue;
    uses_[output.buffer].last = std::numeric_limits<int>::max();
    passes_inputs_on_ = true;
  }
}

void InPlaceRules::note_ties(const Step& step, int index) {
  const auto tie = [&](const StepOperand& result, const StepOperand& operand) {
    if (operand.is_whole && result.offset == 0 && uses_[result.buffer].first == index &&
        std::ranges::count(step.operands, operand.buffer, &StepOperand::buffer) == 1)
      uses_[result.buffer].tied = operand.buffer;
  };
  if (std::holds_alternative<operation::Scatter>(step.operation)) tie(step.operands.back(), step.operands[0]);
  const auto* composite = std::get_if<operation::Composite>(&step.operation);
  for (size_t result = 0; composite != nullptr && result < composite->results.size(); ++result) {
    if (const std::optional<size_t> tied = composite->kind->tied_operand(result))
      tie(step.operands[composite->operands.size() + result], step.operands[*tied]);
  }
}

// A kernel that starts early on a GPU touches no memory but constants until those before it have finished, so the order
// of the steps is the order of their reads and writes.
Overwrite InPlaceRules::judge(BufferId output, BufferId input, bool is_whole, Prelude prelude) const {
  const int step = uses_[output].first;
  if (step < 0) return Overwrite::Unsafe;
  const bool is_tied = input != kNoBuffer && is_whole && uses_[output].tied == input;
  if (input != kNoBuffer && uses_[input].last > (is_tied ? step : step - 1)) return Overwrite::Unsafe;
  const auto* scatter = is_tied ? std::get_if<operation::Scatter>(&segment_.steps[step].operation) : nullptr;
  const bool has_one_reader =
      is_tied && uses_[input].count == 1 && !uses_[input].is_read_earlier && !prelude.may_have_read;
  if (has_one_reader && (scatter == nullptr || !scatter->combine)) return Overwrite::Repeatable;
  // A scatter in place writes nothing after a fault.
  const bool may_fail =
      scatter != nullptr ? last_faulting_step_ > step : last_faulting_step_ >= 0 || prelude.may_have_fault;
  return may_fail || passes_inputs_on_ ? Overwrite::Unsafe : Overwrite::Final;
}

}  // namespace keel::runtime
