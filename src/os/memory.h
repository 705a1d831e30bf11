// Host memory from the operating system.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

namespace keel::os {

// Uninitialised, aligned to 64 bytes, never null. Large blocks go straight back to the system when freed. Fails if the
// machine, the process's cgroup or the limit below cannot hold it.
std::shared_ptr<void> allocate(int64_t bytes);

// Fails as allocate() would.
void check_room(int64_t bytes);

// Bounds the sum of all live blocks; 0 lifts the bound.
void set_memory_limit(int64_t bytes);

// "1.5 GiB"
std::string size_text(int64_t bytes);

}  // namespace keel::os
