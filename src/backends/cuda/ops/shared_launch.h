// A launch whose shared memory depends on its tactic. The compiler bounds that of the other kernels to 48 KiB.
#pragma once

#include <cstdint>

#include "plan/device.h"

namespace keel::cuda {

class SharedMemoryLaunch : public Launch {
 public:
  // Of one block.
  [[nodiscard]] virtual int64_t shared_bytes() const = 0;
};

}  // namespace keel::cuda
