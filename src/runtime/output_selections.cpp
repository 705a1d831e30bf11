#include "runtime/output_selections.h"

#include <algorithm>

#include "base/overloaded.h"

namespace keel::runtime {
namespace {

template <class T, class... Kinds>
concept OneOf = (std::same_as<T, Kinds> || ...);

// How many of a step's last operands it writes. There is no default, so that a new operation must say.
size_t written_operands(const Operation& operation) {
  using namespace operation;
  return std::visit(Overloaded{
                        [](const loop::Program& program) { return program.outputs.size(); },
                        [](const Composite& composite) { return composite.results.size(); },
                        [](const Norm& norm) -> size_t { return norm.adds ? 2 : 1; },
                        [](const NonZero&) -> size_t { return 2; },
                        [](const OneOf<MatMul, Conv, DepthwiseConv, IntegerProduct, Attention, Softmax, Sort, CumSum,
                                       Scatter, NonMaxSuppression> auto&) -> size_t { return 1; },
                    },
                    operation);
}

std::vector<std::vector<bool>> skipped_steps(const Plan& plan, const std::vector<bool>& is_wanted) {
  std::vector<bool> is_needed(plan.buffers.size());
  const auto need = [&](BufferId id) {
    if (id != kNoBuffer) is_needed[id] = true;
  };
  for (size_t index = 0; index < is_wanted.size(); ++index) {
    if (is_wanted[index]) need(plan.outputs[index].buffer);
  }
  std::vector<std::vector<bool>> is_skipped(plan.segments.size());
  bool skips_any = false;
  for (size_t index = plan.segments.size(); index-- > 0;) {
    const Segment& segment = plan.segments[index];
    for_each_read_of_ending(segment, need);
    is_skipped[index].resize(segment.steps.size());
    for (size_t place = segment.steps.size(); place-- > 0;) {
      const Step& step = segment.steps[place];
      const auto is_needed_result = [&](const StepOperand& result) {
        return result.buffer != kNoBuffer && is_needed[result.buffer];
      };
      if (std::ranges::any_of(std::span(step.operands).last(written_operands(step.operation)), is_needed_result)) {
        for (const StepOperand& operand : step.operands) need(operand.buffer);
      } else {
        is_skipped[index][place] = skips_any = true;
      }
    }
  }
  if (!skips_any) is_skipped.clear();
  return is_skipped;
}

}  // namespace

OutputSelection* OutputSelections::find(const Request& request) {
  // Each has bindings and recordings of its own. Further ones run every step.
  constexpr size_t kMostSelections = 8;
  const size_t count = is_wanted_.size();
  size_t wanted = 0;
  for (size_t index = 0; count > 1 && index < count; ++index) wanted += request.wants_output(index) ? 1 : 0;
  if (wanted == 0 || wanted == count) return nullptr;
  for (size_t index = 0; index < count; ++index) is_wanted_[index] = request.wants_output(index);
  auto found = std::ranges::find(known_, is_wanted_, &OutputSelection::is_wanted);
  if (found == known_.end()) {
    if (known_.size() == kMostSelections) return nullptr;
    OutputSelection selection{is_wanted_, skipped_steps(plan_, is_wanted_)};
    selection.bindings.resize(plan_.segments.size());
    found = known_.insert(known_.end(), std::move(selection));
  }
  return found->is_skipped.empty() ? nullptr : &*found;
}

}  // namespace keel::runtime
