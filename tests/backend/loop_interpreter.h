// The oracle for loop programs: one point and one instruction at a time.
#pragma once

#include "backend/loop_builder.h"

namespace keel::test {

// Elements that the program does not store stay poisoned. Floating-point reductions accumulate in double precision.
Result interpret(const LoopCase& loop, const Sizes& sizes, const Inputs& inputs);

}  // namespace keel::test
