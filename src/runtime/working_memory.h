// The working memory of one context, and when it goes back to the device.
//
// Blocks grow during runs, so that runs at sizes already seen allocate nothing. Between runs a large surplus is given
// back: at once after a run that needed far more than any recent one, and otherwise when several runs in a row have not
// needed it. That number grows each time, so a workload that alternates between sizes soon stops allocating.
#pragma once

#include <chrono>
#include <memory>
#include <vector>

#include "plan/device.h"

namespace keel::runtime {

// Names one allocation of a WorkingMemory. Its contents last no longer than a run.
class Block {
 public:
  [[nodiscard]] char* data() const { return slot_ ? static_cast<char*>(slot_->memory.get()) : nullptr; }

 private:
  friend class WorkingMemory;

  struct Slot {
    std::shared_ptr<void> memory;
    int64_t capacity = 0;
    int64_t needed = 0;  // the most that was asked since the last count
  };

  std::shared_ptr<Slot> slot_;
};

class WorkingMemory {
 public:
  using Clock = std::chrono::steady_clock;

  // Less than this is not worth the cost of allocating it again.
  static constexpr int64_t kLeastSurplus = int64_t{64} << 20;

  // The contents are lost if the block has to grow.
  char* reserve(Block& block, Device& device, Stream& stream, int64_t bytes);
  // Keeps the first `used` bytes, and grows by doubling.
  char* extend(Block& block, Device& device, Stream& stream, int64_t used, int64_t bytes);

  // For the next two, no queued work may use the blocks.
  // Counts a run, which may be one that another context served, and gives back what is no longer worth keeping.
  void end_run() {
    if (held_ >= kLeastSurplus || peak_ >= kLeastSurplus) end_run_at(Clock::now());
  }
  void end_run_at(Clock::time_point now);
  void release();

  [[nodiscard]] int64_t held_bytes() const { return held_; }

 private:
  // Null if the block is large enough.
  Block::Slot* slot_to_grow(Block& block, int64_t bytes);
  void replace(Block::Slot& slot, std::shared_ptr<void> memory, int64_t capacity);

  std::vector<std::shared_ptr<Block::Slot>> slots_;
  int64_t held_ = 0;
  int64_t peak_ = 0;  // the most that a recent run needed
  Clock::time_point peak_time_;
  Clock::time_point last_full_run_;
  int64_t runs_with_surplus_ = 0;
  int64_t patience_ = 8;  // how many such runs in a row it takes to give the surplus back
};

}  // namespace keel::runtime
