#include "piecewise/kept_memory.h"

#include <algorithm>

#include "runtime/working_memory.h"

namespace keel::piecewise {

void KeptMemory::count(const std::shared_ptr<const Piece>& piece) {
  // Arenas smaller than this are not counted, so that the small pieces of a loop need not take the lock.
  constexpr int64_t kLeastCounted = int64_t{1} << 20;
  // This many large pieces keep their arenas, so that a model with one or two cuts allocates none twice.
  constexpr int64_t kMostLargePieces = 3;
  const int64_t bytes = piece->engine->kept_bytes();
  if (bytes < kLeastCounted) return;
  const std::scoped_lock lock(mutex_);
  std::erase_if(oldest_first_, [&](const Keeper& each) { return each.piece.expired() || each.piece.lock() == piece; });
  oldest_first_.push_back({piece, bytes});
  int64_t total = 0;
  int64_t most = runtime::WorkingMemory::kLeastSurplus;
  for (const Keeper& each : oldest_first_) {
    total += each.bytes;
    most = std::max(most, kMostLargePieces * each.bytes);
  }
  for (; total > most; oldest_first_.pop_front()) {
    total -= oldest_first_.front().bytes;
    if (const auto oldest = oldest_first_.front().piece.lock()) oldest->engine->release_memory();
  }
}

}  // namespace keel::piecewise
