// The compiler: the stages in order, from an imported graph to a plan.
#pragma once

#include <span>
#include <string>

#include "compiler/passes/precisions.h"
#include "compiler/target.h"
#include "ir/graph.h"
#include "plan/plan.h"

namespace keel::compiler {

class UploadedWeights;

// On a GPU the plan shares constants with those that were given the same `weights`.
ModelPlan compile(Module module, const passes::Precisions& precision, const Backend& backend, UploadedWeights& weights);

// The same plan for a target without a device. It has no weights, and its kernels cannot be bound.
ModelPlan outline(Module module, const passes::Precisions& precision, Target& target);

// The graph that compile() makes its plan from.
Graph legalised(Graph graph, const passes::Precisions& precision, const Backend& backend);

std::span<const char* const> stage_names();

// The model as text after the named stage.
std::string dump(Module module, const passes::Precisions& precision, Target& target, std::string_view stage);

}  // namespace keel::compiler
