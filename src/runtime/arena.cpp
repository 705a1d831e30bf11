#include "runtime/arena.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <vector>

#include "base/checked.h"

namespace keel::runtime {
namespace {

// A whole number of cache lines, and of a GPU's memory transactions.
constexpr int64_t kAlignment = 256;
// Real models leave a few gaps; the bound keeps the time near linear for any.
constexpr int kMostGapsTried = 64;

int64_t room_for(const ArenaBlock& block) { return checked_add(block.bytes, kAlignment - 1) / kAlignment * kAlignment; }

class FreeSpace {
 public:
  [[nodiscard]] int64_t top() const { return top_; }

  int64_t take(int64_t bytes) {
    auto gap = gaps_.begin();
    for (int tried = 0; gap != gaps_.end() && tried < kMostGapsTried; ++gap, ++tried) {
      const auto [start, end] = *gap;
      if (end - start < bytes) continue;
      gaps_.erase(gap);
      if (start + bytes < end) gaps_.emplace(start + bytes, end);
      return start;
    }
    top_ = checked_add(top_, bytes);
    return top_ - bytes;
  }

  void give_back(int64_t start, int64_t bytes) {
    int64_t end = start + bytes;
    if (const auto above = gaps_.extract(end)) end = above.mapped();
    if (auto below = gaps_.lower_bound(start); below != gaps_.begin() && std::prev(below)->second == start) {
      --below;
      start = below->first;
      gaps_.erase(below);
    }
    if (end == top_) {
      top_ = start;
    } else {
      gaps_.emplace(start, end);
    }
  }

 private:
  std::map<int64_t, int64_t> gaps_;  // start and end; none touches another or the top
  int64_t top_ = 0;
};

}  // namespace

// In order of birth, each block takes the lowest gap that holds it, which reuses memory that is still in cache.
int64_t lay_out(std::span<ArenaBlock> blocks) {
  std::vector<ArenaBlock*> by_birth;
  for (ArenaBlock& block : blocks) {
    block.offset = 0;
    if (block.bytes > 0) by_birth.push_back(&block);
  }
  std::ranges::stable_sort(by_birth, {}, &ArenaBlock::first_step);
  std::multimap<int, const ArenaBlock*> by_death;
  FreeSpace space;
  int64_t size = 0;
  for (ArenaBlock* block : by_birth) {
    for (auto dead = by_death.begin(); dead != by_death.end() && dead->first < block->first_step;) {
      space.give_back(dead->second->offset, room_for(*dead->second));
      dead = by_death.erase(dead);
    }
    block->offset = space.take(room_for(*block));
    by_death.emplace(block->last_step, block);
    size = std::max(size, space.top());
  }
  return size;
}

int64_t room_to_grow(int64_t held, int64_t needed) {
  constexpr int64_t kLargestDoubled = int64_t{1} << 20;
  return std::max(needed, checked_add(held, std::max(held / 8, std::min(held, kLargestDoubled))));
}

}  // namespace keel::runtime
