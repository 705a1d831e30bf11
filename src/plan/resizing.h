// Kernels whose launches take their sizes as parameters, so that one launch serves a decoder's cache as it grows.
#pragma once

#include "plan/device.h"

namespace keel {

// A Kernel may also derive from this.
class Resizer {
 public:
  virtual ~Resizer() = default;

  // Turns a launch that this kernel's bind() gave into what it would give for these sizes, without allocating. Returns
  // false, having changed nothing, if they call for another tactic. If it throws, the launch is of no further use.
  [[nodiscard]] virtual bool resize(Launch& launch, SymbolValues symbols) const = 0;
};

}  // namespace keel
