// Faults for the tests of `keelrt verify` to find. $KEELRT_PLANTED_FAULT names one while a model is compiled.
#pragma once

#include "plan/operations.h"

namespace keel::simulator {

// What the kernel for an operation computes.
Operation with_planted_fault(Operation operation);

}  // namespace keel::simulator
