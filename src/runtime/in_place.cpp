#include "runtime/in_place.h"

#include <algorithm>
#include <limits>

#include "base/function_ref.h"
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

// Calls `tie(result, operand)` for each result that the step can write over an operand.
void for_each_tie(const Step& step, FunctionRef<void(BufferId result, BufferId operand)> tie) {
  const auto offer = [&](const StepOperand& result, const StepOperand& operand) {
    if (operand.is_whole && result.offset == 0 &&
        std::ranges::count(step.operands, operand.buffer, &StepOperand::buffer) == 1)
      tie(result.buffer, operand.buffer);
  };
  if (std::holds_alternative<operation::Scatter>(step.operation)) offer(step.operands.back(), step.operands[0]);
  const auto* composite = std::get_if<operation::Composite>(&step.operation);
  for (size_t result = 0; composite != nullptr && result < composite->results.size(); ++result) {
    if (const std::optional<size_t> tied = composite->kind->tied_operand(result))
      offer(step.operands[composite->operands.size() + result], step.operands[*tied]);
  }
}

// How often each buffer is an output, an input of an ending, or an operand of a step.
std::vector<int> buffer_uses(const Plan& plan) {
  std::vector<int> uses(plan.buffers.size());
  const auto note = [&](BufferId id) {
    if (id != kNoBuffer) ++uses[id];
  };
  for (const Port& output : plan.outputs) note(output.buffer);
  for (const Segment& segment : plan.segments) {
    for_each_read_of_ending(segment, note);
    for (const Step& step : segment.steps) {
      for (const StepOperand& operand : step.operands) note(operand.buffer);
    }
  }
  return uses;
}

}  // namespace

void for_each_read_of_ending(const Segment& segment, FunctionRef<void(BufferId)> read) {
  std::visit(Overloaded{[](std::monostate) {}, [&](const ReadSymbols& symbols) { read(symbols.buffer); },
                        [&](const HostCall& call) {
                          for (const Port& input : call.inputs) read(input.buffer);
                        },
                        [&](const auto& nested) { std::ranges::for_each(nested.inputs, read); }},
             segment.ending);
}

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
    for_each_tie(step, [&](BufferId result, BufferId operand) {
      if (uses_[result].first == index) uses_[result].tied = operand;
    });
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
    for_each_read_of_ending(earlier, note_read);
  }
  for (const Port& output : plan.outputs) {
    if (plan.buffers[output.buffer].kind != Buffer::Kind::External) continue;
    uses_[output.buffer].last = std::numeric_limits<int>::max();
    passes_inputs_on_ = true;
  }
}

// A kernel that starts early on a GPU touches no memory but constants until those before it have finished, so the order
// of the steps is the order of their reads and writes.
Overwrite InPlaceRules::judge(BufferId output, BufferId input, bool is_whole, Prelude prelude) const {
  const int step = uses_[output].first;
  if (step < 0) return Overwrite::Unsafe;
  const bool is_tied = input != kNoBuffer && is_whole && uses_[output].tied == input;
  if (input != kNoBuffer && uses_[input].last > (is_tied ? step : step - 1)) return Overwrite::Unsafe;
  const Operation& operation = segment_.steps[step].operation;
  const auto* scatter = is_tied ? std::get_if<operation::Scatter>(&operation) : nullptr;
  const auto* composite = is_tied ? std::get_if<operation::Composite>(&operation) : nullptr;
  const bool destroys = composite != nullptr && !composite->kind->is_repeatable_in_place();
  const bool has_one_reader =
      is_tied && uses_[input].count == 1 && !uses_[input].is_read_earlier && !prelude.may_have_read;
  if (has_one_reader && !destroys && (scatter == nullptr || !scatter->combine)) return Overwrite::Repeatable;
  // In place, these write nothing after a fault.
  const bool stops = scatter != nullptr || (destroys && composite->kind->stops_at_faults());
  const bool may_fail = stops ? last_faulting_step_ > step : last_faulting_step_ >= 0 || prelude.may_have_fault;
  return (may_fail && !prelude.is_queued) || passes_inputs_on_ ? Overwrite::Unsafe : Overwrite::Final;
}

std::vector<CarriedUpdate> carried_updates(const Repeat& repeat) {
  const Plan& body = *repeat.body;
  const std::vector<int> uses = buffer_uses(body);
  std::vector<BufferId> tied(body.buffers.size(), kNoBuffer);
  for (const Segment& part : body.segments) {
    for (const Step& step : part.steps)
      for_each_tie(step, [&](BufferId result, BufferId operand) { tied[result] = operand; });
  }
  std::vector<CarriedUpdate> updates(repeat.control.carried);
  std::vector<bool> is_taken(body.buffers.size());
  for (size_t i = 0; i < updates.size(); ++i) {
    const BufferId old = body.inputs[i + 1].buffer;
    const BufferId next = body.outputs[i].buffer;
    if (body.buffers[next].kind != Buffer::Kind::Kept || is_taken[next]) continue;
    is_taken[next] = true;
    updates[i] = {true, tied[next] == old && uses[old] == 1};
  }
  return updates;
}

}  // namespace keel::runtime
