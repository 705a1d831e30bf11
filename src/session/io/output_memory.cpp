#include "session/io/output_memory.h"

#include <algorithm>
#include <bit>
#include <mutex>
#include <vector>

#include "base/checked.h"
#include "os/memory.h"

namespace keel::api {
namespace {

// The C library keeps smaller blocks itself.
constexpr int64_t kLeastBytes = int64_t{128} << 10;
constexpr int64_t kMostIdleBytes = int64_t{64} << 20;

struct Block {
  std::shared_ptr<void> memory;
  int64_t bytes = 0;
};

}  // namespace

// A thread that finds it locked does without it.
class OutputMemory::Shelf {
 public:
  Shelf() { idle_.reserve(kMostIdleBytes / kLeastBytes); }

  std::shared_ptr<void> take(int64_t bytes) {
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock) return nullptr;
    const auto newest = std::find_if(idle_.rbegin(), idle_.rend(), [=](const Block& b) { return b.bytes == bytes; });
    return newest != idle_.rend() ? remove(std::prev(newest.base())) : nullptr;
  }

  void put(Block block) noexcept {
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock) return;
    while (idle_bytes_ + block.bytes > kMostIdleBytes) remove(idle_.begin());
    idle_bytes_ += block.bytes;
    idle_.push_back(std::move(block));
  }

  void clear() {
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock) return;
    idle_.clear();
    idle_bytes_ = 0;
  }

 private:
  std::shared_ptr<void> remove(std::vector<Block>::iterator place) {
    Block block = std::move(*place);
    idle_.erase(place);
    idle_bytes_ -= block.bytes;
    return std::move(block.memory);
  }

  std::mutex mutex_;
  std::vector<Block> idle_;  // the oldest first; it has room for the most, so put() cannot fail
  int64_t idle_bytes_ = 0;
};

OutputMemory::OutputMemory() : shelf_(std::make_shared<Shelf>()) {}

void OutputMemory::release() const { shelf_->clear(); }

std::shared_ptr<void> OutputMemory::allocate(int64_t bytes) const {
  if (bytes < kLeastBytes || bytes > kMostIdleBytes / 2) return os::allocate(bytes);
  // In steps of an eighth, so that an output that grows with each token finds its block again.
  bytes = round_up(bytes, static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(bytes)) / 8));
  std::shared_ptr<void> memory = shelf_->take(bytes);
  if (!memory) memory = os::allocate(bytes);
  void* const data = memory.get();
  return {data, [block = Block{std::move(memory), bytes}, shelf = std::weak_ptr(shelf_)](void* /*data*/) mutable {
            if (const std::shared_ptr<Shelf> alive = shelf.lock()) alive->put(std::move(block));
          }};
}

}  // namespace keel::api
