// An open file descriptor that closes itself.
#pragma once

#include <fcntl.h>
#include <unistd.h>

namespace keel::os {

class Descriptor {
 public:
  // O_NONBLOCK keeps the opening of a pipe from waiting for a writer.
  explicit Descriptor(const char* path) : number_(open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {}
  explicit Descriptor(int opened) : number_(opened) {}
  ~Descriptor() {
    if (number_ >= 0) close(number_);
  }
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;

  [[nodiscard]] int number() const { return number_; }

 private:
  int number_;
};

}  // namespace keel::os
