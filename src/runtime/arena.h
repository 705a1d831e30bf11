// Lays out blocks with known lifetimes in one piece of memory.
#pragma once

#include <cstdint>
#include <span>

namespace keel::runtime {

struct ArenaBlock {
  int64_t bytes = 0;
  int first_step = 0;  // both ends are included
  int last_step = 0;
  int64_t offset = 0;
};

// Sets the offsets so that blocks that are live at the same step do not overlap, and returns the arena's size.
int64_t lay_out(std::span<ArenaBlock> blocks);

// How large to make a block that must grow to hold `needed` bytes. One that grows only a little is likely to go on
// growing, and gets some to spare.
int64_t room_to_grow(int64_t held, int64_t needed);

}  // namespace keel::runtime
