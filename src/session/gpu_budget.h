// The limit on the GPU memory of one engine. Every allocation through the back end's device counts: weights, working
// memory, tuning, and the tensors that the engine hands out, until they are released.
#pragma once

#include <atomic>
#include <memory>

#include "compiler/target.h"

namespace keel::session {

// Thread-safe.
class GpuBudget {
 public:
  explicit GpuBudget(int64_t limit) : limit_(limit) {}

  // Fails with OutOfMemory past the limit.
  void take(int64_t bytes);
  void give_back(int64_t bytes) noexcept { in_use_ -= bytes; }

 private:
  int64_t limit_;
  std::atomic<int64_t> in_use_ = 0;
};

// The same back end, with a device that allocates within the budget.
std::unique_ptr<Backend> within_budget(std::unique_ptr<Backend> backend, std::shared_ptr<GpuBudget> budget);

}  // namespace keel::session
