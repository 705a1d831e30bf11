// Makes the objects that SharedMemory opens.
#pragma once

#include <cstddef>
#include <string>

namespace keel::os {

// A new object of zeros, for this user's processes. Its name goes with this; its memory goes with its last mapping.
class SharedName {
 public:
  explicit SharedName(size_t bytes);
  ~SharedName();
  SharedName(const SharedName&) = delete;
  SharedName& operator=(const SharedName&) = delete;

  [[nodiscard]] const std::string& key() const { return key_; }

 private:
  std::string key_;
};

}  // namespace keel::os
