// Kernels that can run a problem in several ways, or tactics. bind() takes the one that an estimate favours; the tuner,
// tests and benchmarks can have them all.
#pragma once

#include <cstddef>
#include <limits>
#include <memory>
#include <vector>

#include "plan/device.h"

namespace keel {

constexpr size_t kAllTactics = std::numeric_limits<size_t>::max();

class TunableKernel : public Kernel {
 public:
  // The `most` best by the estimate, best first, and at least one; the first is what bind() gives. Each has a different
  // name, which means the same tactic at any size, since tuning records keep it. They write the step's last operand and
  // any other buffer that it defines, and their results differ only by rounding.
  [[nodiscard]] virtual std::vector<std::unique_ptr<Launch>> bind_all(SymbolValues symbols, size_t most) const = 0;
};

}  // namespace keel
