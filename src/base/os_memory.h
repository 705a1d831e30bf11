// Host memory from the operating system.
#pragma once

#include <cstdint>
#include <memory>

namespace keel::os {

// Uninitialised, aligned to 64 bytes, never null. Large blocks go straight back to the system when freed.
std::shared_ptr<void> allocate(int64_t bytes);

}  // namespace keel::os
