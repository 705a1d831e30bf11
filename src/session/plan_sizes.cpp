#include "session/plan_sizes.h"

#include <algorithm>

#include "base/error.h"

namespace keel::session {
namespace {

constexpr int64_t kUnbound = -1;

void bind_axes(const Shape& declared, std::span<const int64_t> given, PlanSizes& sizes) {
  if (declared.size() != given.size()) {
    ++sizes.fit.unmet_requirements;
    return;
  }
  for (size_t axis = 0; axis < given.size(); ++axis) {
    const Symbol* symbol = declared[axis].symbol();
    if (symbol == nullptr) {
      sizes.fit.unmet_requirements += declared[axis].value() != given[axis] ? 1 : 0;
      continue;
    }
    sizes.symbols.resize(std::max<size_t>(sizes.symbols.size(), symbol->id + 1), kUnbound);
    int64_t& bound = sizes.symbols[symbol->id];
    if (bound == kUnbound) bound = given[axis];
    sizes.fit.unmet_assumptions += bound != given[axis] ? 1 : 0;
  }
}

bool is_met(const Guard& guard, SymbolValues symbols) {
  try {
    return guard.condition.depends_on_data() || guard.condition.evaluate(symbols) != 0;
  } catch (const Error&) {
    return false;  // a size overflowed
  }
}

}  // namespace

PlanSizes plan_sizes(const Plan* plan, const ValueList& declared, std::span<const KeelrtTensor> inputs) {
  const auto is_one_tensor = [](const Whole& whole) { return whole.part_count == 1; };
  declared.declarations().check_names(inputs);
  if (plan == nullptr || !std::ranges::all_of(declared.wholes(), is_one_tensor)) return {.fit = {0, 1}};
  PlanSizes sizes;
  for (size_t index = 0; index < declared.wholes().size(); ++index) {
    const KeelrtTensor* input = declared.declarations().find(inputs, index);
    if (input == nullptr)
      fail(ErrorCode::InvalidArgument, "the input \"{}\" is missing", declared.declarations().all()[index].name);
    bind_axes(plan->inputs[index].type.shape, shape_of(*input), sizes);
  }
  if (sizes.fit.unmet_requirements > 0) return sizes;
  for (const Segment& segment : plan->segments) {
    for (const auto& [guard, node] : segment.guards) {
      if (!is_met(guard, sizes.symbols))
        ++(guard.is_assumption() ? sizes.fit.unmet_assumptions : sizes.fit.unmet_requirements);
    }
  }
  return sizes;
}

}  // namespace keel::session
