// The memory planner.

#include "runtime/arena.h"

#include <gtest/gtest.h>

#include <vector>

#include "support/array.h"

namespace keel::test {
namespace {

using runtime::ArenaBlock;
using runtime::lay_out;

bool collide(const ArenaBlock& a, const ArenaBlock& b) {
  return std::max(a.first_step, b.first_step) <= std::min(a.last_step, b.last_step) &&
         std::max(a.offset, b.offset) < std::min(a.offset + a.bytes, b.offset + b.bytes);
}

TEST(Arena, LiveBlocksNeverOverlap) {
  Random random;
  for (int trial = 0; trial < 300; ++trial) {
    std::vector<ArenaBlock> blocks(random.integer(0, 40));
    for (ArenaBlock& block : blocks) {
      block.bytes = random.integer(0, int64_t{1} << random.integer(0, 34));
      block.first_step = static_cast<int>(random.integer(0, 20));
      block.last_step = block.first_step + static_cast<int>(random.integer(0, 6));
    }
    const int64_t size = lay_out(blocks);
    for (size_t i = 0; i < blocks.size(); ++i) {
      ASSERT_TRUE(blocks[i].offset >= 0 && blocks[i].offset % 64 == 0 && blocks[i].offset + blocks[i].bytes <= size);
      for (size_t j = 0; j < i; ++j) ASSERT_FALSE(collide(blocks[i], blocks[j])) << "trial " << trial;
    }
  }
}

TEST(Arena, AChainOfLayersNeedsTwoBlocks) {
  std::vector<ArenaBlock> blocks(100);
  for (int step = 0; step < 100; ++step) blocks[step] = {.bytes = 4096, .first_step = step, .last_step = step + 1};
  EXPECT_EQ(lay_out(blocks), 2 * 4096);
}

TEST(Arena, OverflowIsAnError) {
  std::vector<ArenaBlock> blocks(2, {.bytes = int64_t{1} << 62});
  EXPECT_THROW(lay_out(blocks), Error);
}

}  // namespace
}  // namespace keel::test
