// Lays out a region's constants in the order in which its loops read them. A weight that is scaled at run time and then
// transposed for a kernel would otherwise be read against its grain on every run.
#pragma once

#include <optional>
#include <vector>

#include "plan/loop_program.h"

namespace keel::compiler {

// The elements of a constant that a program reads, in that order.
struct Arrangement {
  std::vector<int64_t> sizes;
  std::vector<int64_t> strides;
  int64_t offset = 0;

  auto operator<=>(const Arrangement&) const = default;
};

// `constant_sizes` has the element count of each input that is a constant. Returns how each input must be arranged, if
// the program, which is changed to match, no longer reads it as it is.
std::vector<std::optional<Arrangement>> arrange_constants(loop::Program& program,
                                                          const std::vector<std::optional<int64_t>>& constant_sizes);

}  // namespace keel::compiler
