// Multiplying subnormal numbers takes a hundred cycles on some processors, so most loop programs take them as zero.
#pragma once

#include "plan/loop_program.h"

namespace keel::cpu {

// Whether the program multiplies in float32, and has no step to which a subnormal number is much unlike zero: a
// comparison, a logarithm, a division by data, a large factor, or a float of another width.
bool gains_from_flushing(const loop::Program& program);

}  // namespace keel::cpu
