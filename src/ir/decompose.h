// Each composite and product in terms of simpler ops. This is their definition, the reference evaluator's way to
// compute them, and the fallback where a target has no kernel.
#pragma once

#include "ir/builder.h"

namespace keel {

Value activate(const Activation& activation, Value x);

// For Softmax, Norm, Attention, MatMul and Conv. The last step of Attention and Conv is a MatMul.
Value decompose(const Op& op, const Values& inputs, const Type& type);

}  // namespace keel
