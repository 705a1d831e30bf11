// What a model's plan for all sizes makes of particular input shapes, found without a run.
#pragma once

#include <span>
#include <vector>

#include "keelrt/shapes.h"
#include "plan/plan.h"
#include "session/io/value_signature.h"

namespace keel::session {

struct PlanSizes {
  std::vector<int64_t> symbols;  // only those of the inputs' axes have values
  KeelrtShapeFit fit{};

  [[nodiscard]] bool is_served() const { return fit.unmet_requirements == 0 && fit.unmet_assumptions == 0; }
};

// Reads only the inputs' names and shapes. `plan` is null if the model has no such plan.
PlanSizes plan_sizes(const Plan* plan, const ValueList& declared, std::span<const KeelrtTensor> inputs);

}  // namespace keel::session
