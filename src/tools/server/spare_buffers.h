// Large buffers of responses that have been sent. A new one must be filled with zeros before its tensor is copied in,
// which takes longer than that copy. Thread-safe.
#pragma once

#include <algorithm>
#include <mutex>
#include <string>
#include <vector>

namespace keelrt::server {

class SpareBuffers {
 public:
  static SpareBuffers& of_process() {
    static SpareBuffers buffers;
    return buffers;
  }

  // The caller must overwrite all of it.
  std::string take(size_t bytes) {
    std::string buffer;
    if (bytes >= kLeastBytes) {
      const std::scoped_lock lock(mutex_);
      if (const auto found = std::ranges::find(spares_, bytes, &std::string::size); found != spares_.end()) {
        buffer = std::move(*found);
        spares_.erase(found);
      }
    }
    buffer.resize(bytes);
    return buffer;
  }

  void give(std::string buffer) {
    if (buffer.size() < kLeastBytes) return;
    const std::scoped_lock lock(mutex_);
    size_t total = buffer.capacity();
    for (const std::string& spare : spares_) total += spare.capacity();
    if (total <= kMostBytes) spares_.push_back(std::move(buffer));
  }

  void clear() {
    const std::scoped_lock lock(mutex_);
    spares_.clear();
  }

 private:
  static constexpr size_t kLeastBytes = size_t{1} << 20;
  static constexpr size_t kMostBytes = size_t{32} << 20;

  std::mutex mutex_;
  std::vector<std::string> spares_;
};

}  // namespace keelrt::server
