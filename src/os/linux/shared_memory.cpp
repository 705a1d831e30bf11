#include "os/shared_memory.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "base/error.h"

namespace keel::os {
namespace {

size_t size_of_file(int descriptor) {
  struct stat status{};
  return fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode) ? static_cast<size_t>(status.st_size) : 0;
}

// With or without its leading slash, a key is one name in the system's folder of shared memory.
int open_object(const std::string& key) {
  const std::string name = key.substr(std::min(key.find_first_not_of('/'), key.size()));
  if (name.empty() || name.find_first_of(std::string_view("/\0", 2)) != std::string::npos)
    fail(ErrorCode::InvalidArgument, "the key \"{}\" is not the name of a shared memory object, such as /input", key);
  const int descriptor = shm_open(("/" + name).c_str(), O_RDWR, 0);
  if (descriptor >= 0) return descriptor;
  const std::string reason = std::generic_category().message(errno);
  fail(ErrorCode::InvalidArgument, "cannot open the shared memory \"{}\": {}", key, reason);
}

}  // namespace

SharedMemory::SharedMemory(const std::string& key, size_t offset, size_t bytes)
    : offset_(offset),
      bytes_(bytes),
      mapped_from_(offset - (offset % static_cast<size_t>(sysconf(_SC_PAGESIZE)))),
      descriptor_(open_object(key)) {
  std::string fault;
  if (bytes == 0 || !is_whole()) {
    fault = formatted("it has {} bytes", size_of_file(descriptor_));
  } else if (void* start = mmap(nullptr, offset + bytes - mapped_from_, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor_,
                                static_cast<off_t>(mapped_from_));
             start != MAP_FAILED) {
    mapping_ = static_cast<char*>(start);
    return;
  } else {
    fault = std::generic_category().message(errno);
  }
  close(descriptor_);
  fail(ErrorCode::InvalidArgument, "cannot map {} bytes at offset {} of the shared memory \"{}\": {}", bytes, offset,
       key, fault);
}

SharedMemory::~SharedMemory() {
  munmap(mapping_, offset_ + bytes_ - mapped_from_);
  close(descriptor_);
}

bool SharedMemory::is_whole() const {
  const size_t size = size_of_file(descriptor_);
  return offset_ <= size && bytes_ <= size - offset_;
}

}  // namespace keel::os
