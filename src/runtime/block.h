// Device memory that only grows, so that runs at sizes already seen allocate nothing.
#pragma once

#include <algorithm>
#include <memory>

#include "plan/device.h"

namespace keel::runtime {

class Block {
 public:
  [[nodiscard]] char* data() const { return static_cast<char*>(memory_.get()); }

  // The contents are lost if it has to grow.
  char* reserve(Device& device, Stream& stream, int64_t bytes) {
    if (memory_ == nullptr || bytes > capacity_) {
      stream.synchronize();  // queued work may still use the old memory
      memory_ = nullptr;
      memory_ = device.allocate(bytes);
      capacity_ = bytes;
    }
    return data();
  }

  // Keeps the first `used` bytes, and grows by doubling.
  char* extend(Device& device, Stream& stream, int64_t used, int64_t bytes) {
    if (memory_ == nullptr || bytes > capacity_) {
      const int64_t capacity = std::max(bytes, 2 * capacity_);
      std::shared_ptr<void> larger = device.allocate(capacity);
      if (used > 0) stream.copy(larger.get(), data(), used);
      stream.synchronize();
      memory_ = std::move(larger);
      capacity_ = capacity;
    }
    return data();
  }

 private:
  std::shared_ptr<void> memory_;
  int64_t capacity_ = 0;
};

}  // namespace keel::runtime
