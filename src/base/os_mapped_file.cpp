#include "base/os_mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "base/error.h"

namespace keel::os {
namespace {

class Descriptor {
 public:
  // O_NONBLOCK keeps the opening of a pipe from waiting for a writer.
  explicit Descriptor(const char* path) : number_(open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {}
  ~Descriptor() {
    if (number_ >= 0) close(number_);
  }
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;

  [[nodiscard]] int number() const { return number_; }

 private:
  int number_;
};

[[noreturn]] void fail_to(std::string_view action) {
  const int code = errno;
  fail(code == ENOMEM ? ErrorCode::OutOfMemory : ErrorCode::NoSuchFile, "cannot {} the file: {}", action,
       std::generic_category().message(code));
}

}  // namespace

SharedBytes map_file(const std::filesystem::path& path) {
  const Descriptor file(path.c_str());
  struct stat status{};
  if (file.number() < 0 || fstat(file.number(), &status) != 0) fail_to("open");
  if (S_ISDIR(status.st_mode)) fail(ErrorCode::NoSuchFile, "this is a directory, not a file");
  if (!S_ISREG(status.st_mode)) fail(ErrorCode::NoSuchFile, "this is a pipe or a device, not a regular file");
  const auto size = static_cast<size_t>(status.st_size);
  if (size == 0) return {};
  void* start = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.number(), 0);
  if (start == MAP_FAILED) fail_to("map");
  return {{static_cast<const char*>(start), size},
          std::shared_ptr<void>(start, [size](void* mapped) { munmap(mapped, size); }),
          true};
}

void evict_mapped(std::string_view bytes) {
  const size_t into_page = reinterpret_cast<uintptr_t>(bytes.data()) % static_cast<size_t>(sysconf(_SC_PAGESIZE));
  madvise(const_cast<char*>(bytes.data()) - into_page, bytes.size() + into_page, MADV_DONTNEED);
}

}  // namespace keel::os
