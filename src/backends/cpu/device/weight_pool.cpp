#include "backends/cpu/device/weight_pool.h"

#include <cstring>
#include <string_view>

namespace keel::cpu {

std::shared_ptr<void> WeightPool::share(std::shared_ptr<void> packed, int64_t bytes) {
  constexpr int64_t kSample = 1024;
  // Bounds the comparisons where many samples are the same, as in sparse weights.
  constexpr size_t kMostAlike = 4;
  if (bytes < 16 * kSample) return packed;
  const std::string_view sample(static_cast<const char*>(packed.get()) + (bytes / 2), kSample);
  const size_t key = std::hash<std::string_view>()(sample) + bytes;
  const std::scoped_lock lock(mutex_);
  std::deque<Block>& alike = blocks_[key];
  for (const Block& block : alike) {
    std::shared_ptr<void> known = block.data.lock();
    if (known && block.bytes == bytes && std::memcmp(known.get(), packed.get(), bytes) == 0) return known;
  }
  if (alike.size() == kMostAlike) alike.pop_front();
  alike.push_back({packed, bytes});
  return packed;
}

}  // namespace keel::cpu
