// What cpu.h leaves out, because only this folder or one kind of processor needs it.
#pragma once

#include <algorithm>
#include <cstdint>

namespace keel::os {

// Of one core's cache for data, at level 1 or 2. It is 0 or less if the system does not say.
int64_t reported_cache_bytes(int level);

inline int64_t cache_bytes(int level) {
  const int64_t smallest = int64_t{level == 1 ? 32 : 256} << 10;
  return std::max(reported_cache_bytes(level), smallest);
}

// Called by each new thread of the pool, numbered from 1, so that together they can reach every usable core.
void place_worker(int number);

// Whether an Arm processor has the int8 dot product instructions. Defined only there.
bool has_neon_dot();

}  // namespace keel::os
