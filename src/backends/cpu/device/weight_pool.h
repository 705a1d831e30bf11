// The packed weights of one back end. Layers that share their weights, as ALBERT's do, and further plans of the same
// model get the block that is already there. Thread-safe.
#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <unordered_map>

namespace keel::cpu {

class WeightPool {
 public:
  // `packed` itself, or a block in use that holds the same bytes.
  std::shared_ptr<void> share(std::shared_ptr<void> packed, int64_t bytes);

 private:
  struct Block {
    std::weak_ptr<void> data;
    int64_t bytes = 0;
  };

  std::mutex mutex_;
  std::unordered_map<size_t, std::deque<Block>> blocks_;  // by a hash of a sample; the oldest first
};

}  // namespace keel::cpu
