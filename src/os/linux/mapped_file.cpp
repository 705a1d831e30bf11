#include "os/mapped_file.h"

#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>
#include <tuple>

#include "base/error.h"
#include "os/file_copy.h"
#include "os/linux/descriptor.h"
#include "os/memory.h"

namespace keel::os {
namespace {

[[noreturn]] void fail_to(std::string_view action) {
  const int code = errno;
  fail(code == ENOMEM ? ErrorCode::OutOfMemory : ErrorCode::NoSuchFile, "cannot {} the file: {}", action,
       std::generic_category().message(code));
}

}  // namespace

// It holds no descriptor, since a large model may have a file for each of thousands of tensors.
struct MappedFile {
  explicit MappedFile(std::filesystem::path where) : path(std::move(where)) {}
  ~MappedFile() {
    if (start != MAP_FAILED) munmap(start, status.st_size);
  }
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;

  std::filesystem::path path;
  struct stat status{};
  void* start = MAP_FAILED;
  bool is_copy = false;
};

SharedBytes map_file(const std::filesystem::path& path) {
  std::error_code ignored;
  const auto file = std::make_shared<MappedFile>(std::filesystem::canonical(path, ignored));
  const Descriptor descriptor(path.c_str());
  if (descriptor.number() < 0 || fstat(descriptor.number(), &file->status) != 0) fail_to("open");
  if (S_ISDIR(file->status.st_mode)) fail(ErrorCode::NoSuchFile, "this is a directory, not a file");
  if (!S_ISREG(file->status.st_mode)) fail(ErrorCode::NoSuchFile, "this is a pipe or a device, not a regular file");
  const auto size = static_cast<size_t>(file->status.st_size);
  if (size == 0) return {};
  file->start = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor.number(), 0);
  if (file->start == MAP_FAILED && errno == ENOMEM)
    fail(ErrorCode::OutOfMemory, "out of address space: {} more were needed to map the file",
         size_text(file->status.st_size));
  if (file->start == MAP_FAILED) fail_to("map");
  return {{static_cast<const char*>(file->start), size}, file, file.get()};
}

std::optional<SharedBytes> map_temporary_copy(const std::filesystem::path& path) {
  std::error_code ignored;
  const Descriptor source(path.c_str());
  const Descriptor copy(
      open(std::filesystem::temp_directory_path(ignored).c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, 0600));
  const auto file = std::make_shared<MappedFile>(std::filesystem::path());
  file->is_copy = true;
  if (copy.number() < 0 || fstat(source.number(), &file->status) != 0 || !S_ISREG(file->status.st_mode))
    return std::nullopt;
  const auto size = static_cast<size_t>(file->status.st_size);
  for (off_t copied = 0; copied < file->status.st_size;) {
    if (sendfile(copy.number(), source.number(), &copied, size - copied) <= 0) return std::nullopt;
  }
  file->start = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, copy.number(), 0);
  if (file->start == MAP_FAILED) return std::nullopt;
  return SharedBytes{{static_cast<const char*>(file->start), size}, file, file.get()};
}

bool follows_its_file(const SharedBytes& bytes) { return bytes.file != nullptr && !bytes.file->is_copy; }

void check_unchanged(const MappedFile& file) {
  const auto stamp = [](const struct stat& status) {
    return std::tuple(status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec);
  };
  struct stat now{};
  const bool is_in_place =
      stat(file.path.c_str(), &now) == 0 && now.st_dev == file.status.st_dev && now.st_ino == file.status.st_ino;
  if (is_in_place && stamp(now) != stamp(file.status)) {
    fail(ErrorCode::NoSuchFile,
         "{} has changed since the model was loaded, and these inputs need it read again; load it anew",
         file.path.string());
  }
}

void evict_mapped(std::string_view bytes) {
  const size_t into_page = reinterpret_cast<uintptr_t>(bytes.data()) % static_cast<size_t>(sysconf(_SC_PAGESIZE));
  madvise(const_cast<char*>(bytes.data()) - into_page, bytes.size() + into_page, MADV_DONTNEED);
}

}  // namespace keel::os
