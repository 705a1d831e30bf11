// What memory.cpp asks of the system.
#pragma once

#include <cstdint>
#include <limits>
#include <optional>

namespace keel::os {

struct SystemLimit {
  int64_t bytes = std::numeric_limits<int64_t>::max();
  const char* owner = "this machine has";
};

SystemLimit find_system_limit();
std::optional<int64_t> address_limit();

struct Usage {
  int64_t addresses = 0;
  int64_t resident = 0;  // without mapped files, which the system can drop
};

Usage usage_now();

// Gives null if the system refuses.
void* map_pages(int64_t bytes);
void unmap_pages(void* block, int64_t bytes);

}  // namespace keel::os
