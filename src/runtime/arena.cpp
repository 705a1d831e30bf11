#include "runtime/arena.h"

#include <algorithm>
#include <vector>

#include "base/checked.h"

namespace keel::runtime {
namespace {

// A whole number of cache lines, and of a GPU's memory transactions.
constexpr int64_t kAlignment = 256;

int64_t end_of(const ArenaBlock& block) {
  return checked_add(block.offset, checked_add(block.bytes, kAlignment - 1)) / kAlignment * kAlignment;
}

}  // namespace

// In order of birth, each block takes the lowest gap that holds it. That reuses memory which is still in cache, and
// takes time in proportion to the number of blocks times the number that are live at once.
int64_t lay_out(std::span<ArenaBlock> blocks) {
  std::vector<ArenaBlock*> by_birth;
  for (ArenaBlock& block : blocks) by_birth.push_back(&block);
  std::ranges::stable_sort(by_birth, {}, &ArenaBlock::first_step);
  std::vector<const ArenaBlock*> live;  // by offset
  int64_t size = 0;
  for (ArenaBlock* block : by_birth) {
    block->offset = 0;
    if (block->bytes == 0) continue;
    std::erase_if(live, [&](const ArenaBlock* other) { return other->last_step < block->first_step; });
    auto next = live.begin();
    for (; next != live.end() && (*next)->offset < end_of(*block); ++next) block->offset = end_of(**next);
    live.insert(next, block);
    size = std::max(size, end_of(*block));
  }
  return size;
}

}  // namespace keel::runtime
