// Writes the PTX kernel of one loop program.
#pragma once

#include <string>

#include "backends/cuda/loops/arguments.h"
#include "backends/cuda/loops/schedule.h"

namespace keel::cuda {

// Everything after the kernel's name. Adds the sizes that the code reads to `arguments`.
std::string write_kernel(const loop::Program& program, const Schedule& schedule, int architecture,
                         Arguments& arguments);

}  // namespace keel::cuda
