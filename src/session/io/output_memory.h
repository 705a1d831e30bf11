// Host memory for the outputs that a session allocates. Large blocks that callers release are kept for later runs,
// since fresh pages cost more than many a model's arithmetic. Thread-safe, and it never waits.
#pragma once

#include <cstdint>
#include <memory>

namespace keel::api {

class OutputMemory {
 public:
  OutputMemory();

  // The block may outlive this.
  [[nodiscard]] std::shared_ptr<void> allocate(int64_t bytes) const;
  // Frees the blocks that are kept.
  void release() const;

 private:
  class Shelf;
  std::shared_ptr<Shelf> shelf_;
};

}  // namespace keel::api
