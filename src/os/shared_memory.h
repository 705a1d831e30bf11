// Named memory that processes share.
#pragma once

#include <cstddef>
#include <string>

namespace keel::os {

// A part of an object that another process has made, mapped for reading and writing.
class SharedMemory {
 public:
  // Fails with InvalidArgument and the reason, also if the object is too small.
  SharedMemory(const std::string& key, size_t offset, size_t bytes);
  ~SharedMemory();
  SharedMemory(const SharedMemory&) = delete;
  SharedMemory& operator=(const SharedMemory&) = delete;

  [[nodiscard]] char* data() const { return mapping_ + (offset_ - mapped_from_); }
  // False once its owner has shortened it. Touching the lost part would end this process.
  [[nodiscard]] bool is_whole() const;

 private:
  size_t offset_;
  size_t bytes_;
  size_t mapped_from_;
  int descriptor_;
  char* mapping_ = nullptr;
};

}  // namespace keel::os
