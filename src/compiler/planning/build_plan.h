// Turns a legalised graph into steps, buffers and their lifetimes.
#pragma once

#include "compiler/passes/precisions.h"
#include "compiler/planning/uploaded_weights.h"
#include "compiler/target.h"
#include "ir/graph.h"
#include "plan/plan.h"

namespace keel::compiler {

// Without a device no constant is evaluated, and the plan can only be looked at. A device needs `weights`.
ModelPlan build_plan(const Module& module, const passes::Precisions& precisions, Target& target, Device* device,
                     UploadedWeights* weights = nullptr);

}  // namespace keel::compiler
