// Bounds the working memory that pieces keep between their runs. Each has an arena of its own, so without a bound a
// model would hold the sum of them all, though a run uses one at a time. Thread-safe.
#pragma once

#include <deque>
#include <mutex>

#include "piecewise/piece.h"

namespace keel::piecewise {

class KeptMemory {
 public:
  // Counts what a piece has just kept, and takes memory from those that ran longest ago if the sum is too large.
  void count(const std::shared_ptr<const Piece>& piece);

 private:
  struct Keeper {
    std::weak_ptr<const Piece> piece;
    int64_t bytes = 0;
  };

  std::mutex mutex_;
  std::deque<Keeper> oldest_first_;
};

}  // namespace keel::piecewise
