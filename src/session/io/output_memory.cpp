#include "session/io/output_memory.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "backends/cuda/gpus.h"
#include "base/checked.h"
#include "os/memory.h"

namespace keel::session {
namespace {

// The C library keeps smaller blocks itself.
constexpr int64_t kLeastHostBytes = int64_t{128} << 10;
constexpr int64_t kLeastGpuBytes = 4096;
constexpr int64_t kLargestGpuBlock = int64_t{32} << 20;
constexpr int64_t kIdleBytes = int64_t{64} << 20;
constexpr size_t kMostIdleBlocks = 512;

struct Block {
  std::shared_ptr<void> memory;
  int64_t bytes = 0;
};

}  // namespace

// A thread that finds it locked does without it.
class OutputMemory::Shelf {
 public:
  explicit Shelf(std::optional<int> gpu) : gpu_(gpu) { idle_.reserve(kMostIdleBlocks); }

  // Null if it has no block of that size.
  std::shared_ptr<void> take(int64_t bytes) {
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock) return nullptr;
    const auto newest = std::find_if(idle_.rbegin(), idle_.rend(), [=](const Block& b) { return b.bytes == bytes; });
    return newest != idle_.rend() ? remove(std::prev(newest.base())) : nullptr;
  }

  void count_lent(int64_t bytes) { lent_bytes_ += bytes; }

  // Notes a request for a large block, and returns whether there has been one as large before.
  bool recurs(int64_t bytes) {
    if (bytes <= largest_bytes_) return true;
    largest_bytes_ = bytes;
    return false;
  }

  // It keeps as much as callers hold, since a cache that grows by copying needs a second set of blocks in each run.
  void put(Block block) noexcept {
    const int64_t most_bytes =
        std::max(kIdleBytes, lent_bytes_ -= block.bytes) + (block.bytes > kIdleBytes ? block.bytes : 0);
    if (!has_gpu_finished()) return;
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock) return;
    while (idle_bytes_ + block.bytes > most_bytes || idle_.size() == kMostIdleBlocks) remove(idle_.begin());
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
  // Any stream of the caller's may still be using a block, so this waits as freeing it would.
  [[nodiscard]] bool has_gpu_finished() const noexcept {
    try {
      if (gpu_) cuda::wait_for(*gpu_, std::nullopt);
      return true;
    } catch (const std::exception&) {
      return false;
    }
  }

  std::shared_ptr<void> remove(std::vector<Block>::iterator place) {
    Block block = std::move(*place);
    idle_.erase(place);
    idle_bytes_ -= block.bytes;
    return std::move(block.memory);
  }

  std::optional<int> gpu_;
  std::atomic<int64_t> lent_bytes_ = 0;
  std::atomic<int64_t> largest_bytes_ = 0;
  std::mutex mutex_;
  std::vector<Block> idle_;  // the oldest first; it has room for the most, so put() cannot fail
  int64_t idle_bytes_ = 0;
};

OutputMemory::OutputMemory(std::shared_ptr<Device> device, int ordinal)
    : device_(std::move(device)),
      on_host_(std::make_shared<Shelf>(std::nullopt)),
      on_gpu_(device_->info().is_host ? nullptr : std::make_shared<Shelf>(ordinal)) {}

void OutputMemory::release() const {
  on_host_->clear();
  if (on_gpu_) on_gpu_->clear();
}

std::shared_ptr<void> OutputMemory::allocate(int64_t bytes, bool on_device) const {
  const bool on_gpu = on_device && on_gpu_;
  const auto fresh = [&](int64_t size) { return on_gpu ? device_->allocate(size) : os::allocate(size); };
  if (on_gpu ? bytes > kLargestGpuBlock : bytes < kLeastHostBytes) return fresh(bytes);
  // In steps of an eighth, so that an output that grows with each token finds its block again.
  const int64_t least = std::max(bytes, kLeastGpuBytes);
  const int64_t size = round_up(least, static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(least)) / 8));
  const std::shared_ptr<Shelf>& shelf = on_gpu ? on_gpu_ : on_host_;
  if (size > kIdleBytes && !shelf->recurs(size)) return fresh(bytes);
  std::shared_ptr<void> memory = shelf->take(size);
  try {
    if (!memory) memory = fresh(size);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::OutOfMemory) throw;
    shelf->clear();
    return fresh(bytes);
  }
  shelf->count_lent(size);
  void* const data = memory.get();
  return {data, [block = Block{std::move(memory), size}, home = std::weak_ptr(shelf)](void* /*data*/) mutable {
            if (const std::shared_ptr<Shelf> alive = home.lock()) alive->put(std::move(block));
          }};
}

}  // namespace keel::session
