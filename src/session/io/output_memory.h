// Memory for the tensors that the library hands out. Blocks that callers release are kept for later ones, since fresh
// pages on the host, and any allocation on a GPU, cost more than many a model's arithmetic. Thread-safe, and no thread
// waits for another.
#pragma once

#include <cstdint>
#include <memory>

#include "plan/device.h"

namespace keel::session {

class OutputMemory {
 public:
  // `ordinal` is that of the device, if it is a GPU.
  OutputMemory(std::shared_ptr<Device> device, int ordinal);

  // The block may outlive this.
  [[nodiscard]] std::shared_ptr<void> allocate(int64_t bytes, bool on_device) const;
  // Frees the blocks that are kept.
  void release() const;

 private:
  class Shelf;

  std::shared_ptr<Device> device_;
  std::shared_ptr<Shelf> on_host_;
  std::shared_ptr<Shelf> on_gpu_;  // null for the CPU
};

}  // namespace keel::session
