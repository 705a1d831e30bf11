// A model's outputs as it declares them, completed with what compiling has found.
#pragma once

#include <vector>

#include "plan/plan.h"
#include "source/source.h"

namespace keel::session {

// `plan` is the one for the declared inputs. A declared size or name is never contradicted, only refined.
std::vector<Declaration> inferred_outputs(const Signature& signature, const Plan& plan);

}  // namespace keel::session
