// A model's outputs as it declares them, completed with what compiling has found.
#pragma once

#include <vector>

#include "onnx/format/model.h"
#include "plan/plan.h"

namespace keel::session {

// `plan` is the one for the graph's declared inputs. A declared size or name is never contradicted, only refined.
std::vector<onnx::Declaration> inferred_outputs(const onnx::GraphProto& graph, const Plan& plan);

}  // namespace keel::session
