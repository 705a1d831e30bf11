// The kernels of MatMul, Conv and Attention can run a problem in several ways. bind() takes the one that a cost model
// favours; tests, benchmarks and tuners can have them all.
#pragma once

#include <memory>
#include <vector>

#include "plan/device.h"

namespace keel::cuda {

class TunableKernel : public Kernel {
 public:
  // Each has a different name. The first is what bind() gives.
  [[nodiscard]] virtual std::vector<std::unique_ptr<Launch>> bind_all(SymbolValues symbols) const = 0;
};

}  // namespace keel::cuda
