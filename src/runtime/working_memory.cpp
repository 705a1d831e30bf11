#include "runtime/working_memory.h"

#include <algorithm>
#include <utility>

#include "runtime/arena.h"

namespace keel::runtime {
namespace {

// Allocating once in this time costs nothing that could be measured, so no more distant run is a reason to keep memory.
constexpr std::chrono::seconds kRecentRuns{30};
constexpr int64_t kPatienceGrowth = 4;

}  // namespace

Block::Slot* WorkingMemory::slot_to_grow(Block& block, int64_t bytes) {
  if (!block.slot_) {
    const auto is_orphan = [](const auto& slot) { return slot.use_count() == 1; };  // its block has been destroyed
    const auto orphan = std::ranges::find_if(slots_, is_orphan);
    block.slot_ = orphan != slots_.end() ? *orphan : slots_.emplace_back(std::make_shared<Block::Slot>());
  }
  Block::Slot& slot = *block.slot_;
  slot.needed = std::max(slot.needed, bytes);
  return slot.memory == nullptr || bytes > slot.capacity ? &slot : nullptr;
}

void WorkingMemory::replace(Block::Slot& slot, std::shared_ptr<void> memory, int64_t capacity) {
  slot.memory = std::move(memory);
  held_ += capacity - std::exchange(slot.capacity, capacity);
}

char* WorkingMemory::reserve(Block& block, Device& device, Stream& stream, int64_t bytes) {
  if (Block::Slot* slot = slot_to_grow(block, bytes)) {
    if (slot->memory) stream.synchronize();  // queued work may still use the old memory
    const int64_t capacity = room_to_grow(slot->capacity, bytes);
    replace(*slot, nullptr, 0);
    replace(*slot, device.allocate(capacity), capacity);
  }
  return block.data();
}

char* WorkingMemory::extend(Block& block, Device& device, Stream& stream, int64_t used, int64_t bytes) {
  if (Block::Slot* slot = slot_to_grow(block, bytes)) {
    const int64_t capacity = std::max(bytes, 2 * slot->capacity);
    std::shared_ptr<void> larger = device.allocate(capacity);
    if (used > 0) stream.copy(larger.get(), block.data(), used);
    stream.synchronize();
    replace(*slot, std::move(larger), capacity);
  }
  return block.data();
}

void WorkingMemory::end_run_at(Clock::time_point now) {
  int64_t needed = 0;
  for (const auto& slot : slots_) needed += std::exchange(slot->needed, 0);

  const bool is_one_off = needed >= kLeastSurplus && needed > 2 * peak_;
  if (2 * needed >= peak_) peak_time_ = now;
  peak_ = now - peak_time_ > kRecentRuns ? needed : std::max(peak_, needed);
  if (is_one_off) return release();

  if (held_ <= 2 * needed || held_ - needed < kLeastSurplus) {
    runs_with_surplus_ = 0;
    last_full_run_ = now;
  } else if (++runs_with_surplus_ >= patience_) {
    patience_ *= kPatienceGrowth;
    release();
  } else if (now - last_full_run_ > kRecentRuns) {
    release();
  }
}

void WorkingMemory::release() {
  for (const auto& slot : slots_) *slot = {};
  held_ = 0;
  runs_with_surplus_ = 0;
}

}  // namespace keel::runtime
