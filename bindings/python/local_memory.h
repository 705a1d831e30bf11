// Memory inside an object for its short vectors. A small model's run is so brief that each malloc shows in its time.
#pragma once

#include <array>
#include <cstddef>
#include <memory_resource>

namespace keelrt::python {

// What does not fit comes from the heap.
class LocalMemory {
 public:
  [[nodiscard]] std::pmr::memory_resource* resource() { return &resource_; }

 private:
  alignas(std::max_align_t) std::array<std::byte, 2048> room_;
  std::pmr::monotonic_buffer_resource resource_{room_.data(), room_.size()};
};

}  // namespace keelrt::python
