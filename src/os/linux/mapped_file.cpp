#include "os/mapped_file.h"

#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <map>
#include <mutex>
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

// The bounds of the live mappings, by their ends. Evicting other memory would erase it.
struct Mappings {
  std::mutex mutex;
  std::map<uintptr_t, uintptr_t> starts;
};

// Never destroyed, since a program's own statics may hold models.
Mappings& mappings() {
  static auto* const kAll = new Mappings;
  return *kAll;
}

bool is_in_mapping(std::string_view bytes) {
  const auto first = reinterpret_cast<uintptr_t>(bytes.data());
  const std::scoped_lock lock(mappings().mutex);
  const auto found = mappings().starts.lower_bound(first + bytes.size());
  return found != mappings().starts.end() && found->second <= first;
}

Descriptor unnamed_file(const char* folder) { return Descriptor(open(folder, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600)); }

bool is_on_disk(const Descriptor& file, struct statfs& system) {
  constexpr int kFuse = 0x65735546;  // old headers lack its name
  return fstatfs(file.number(), &system) == 0 && system.f_type != TMPFS_MAGIC && system.f_type != RAMFS_MAGIC &&
         system.f_type != kFuse;
}

bool disk_has_room(const Descriptor& file, size_t bytes) {
  // Other programs need the disk too.
  constexpr size_t kShare = 4;
  struct statfs system{};
  rlimit longest{};  // a write past this would end the process
  return is_on_disk(file, system) && bytes <= system.f_bavail * system.f_frsize / kShare &&
         getrlimit(RLIMIT_FSIZE, &longest) == 0 && bytes <= longest.rlim_cur;
}

}  // namespace

// It holds no descriptor, since a large model may have a file for each of thousands of tensors.
struct MappedFile {
  explicit MappedFile(std::filesystem::path where) : path(std::move(where)) {}
  ~MappedFile() {
    if (bytes.empty()) return;
    const std::scoped_lock lock(mappings().mutex);
    mappings().starts.erase(reinterpret_cast<uintptr_t>(bytes.data() + bytes.size()));
    munmap(const_cast<char*>(bytes.data()), bytes.size());
  }
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;

  // Sets errno if it fails.
  bool map(const Descriptor& descriptor, size_t size) {
    const void* start = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor.number(), 0);
    if (start == MAP_FAILED) return false;
    bytes = {static_cast<const char*>(start), size};
    const std::scoped_lock lock(mappings().mutex);
    mappings().starts[reinterpret_cast<uintptr_t>(start) + size] = reinterpret_cast<uintptr_t>(start);
    return true;
  }

  std::filesystem::path path;
  struct stat status{};
  std::string_view bytes;
  bool is_copy = false;
  bool is_data = false;
};

namespace {

SharedBytes map_users_file(const std::filesystem::path& path, bool is_data) {
  std::error_code ignored;
  const auto file = std::make_shared<MappedFile>(std::filesystem::canonical(path, ignored));
  const Descriptor descriptor(path.c_str());
  if (descriptor.number() < 0 || fstat(descriptor.number(), &file->status) != 0) fail_to("open");
  if (S_ISDIR(file->status.st_mode)) fail(ErrorCode::NoSuchFile, "this is a directory, not a file");
  if (!S_ISREG(file->status.st_mode)) fail(ErrorCode::NoSuchFile, "this is a pipe or a device, not a regular file");
  const auto size = static_cast<size_t>(file->status.st_size);
  if (size == 0) return {};
  file->is_data = is_data;
  if (file->map(descriptor, size)) return {file->bytes, file, file.get()};
  if (errno == ENOMEM)
    fail(ErrorCode::OutOfMemory, "out of address space: {} more were needed to map the file",
         size_text(file->status.st_size));
  fail_to("map");
}

}  // namespace

SharedBytes map_file(const std::filesystem::path& path) { return map_users_file(path, false); }

SharedBytes map_data_file(const std::filesystem::path& path) { return map_users_file(path, true); }

std::optional<SharedBytes> map_temporary_copy(const std::filesystem::path& path) {
  std::error_code ignored;
  const Descriptor source(path.c_str());
  const Descriptor copy = unnamed_file(std::filesystem::temp_directory_path(ignored).c_str());
  const auto file = std::make_shared<MappedFile>(std::filesystem::path());
  file->is_copy = true;
  if (copy.number() < 0 || fstat(source.number(), &file->status) != 0 || !S_ISREG(file->status.st_mode))
    return std::nullopt;
  const auto size = static_cast<size_t>(file->status.st_size);
  for (off_t copied = 0; copied < file->status.st_size;) {
    if (sendfile(copy.number(), source.number(), &copied, size - copied) <= 0) return std::nullopt;
  }
  if (!file->map(copy, size)) return std::nullopt;
  return SharedBytes{file->bytes, file, file.get()};
}

std::optional<SharedBytes> map_copy_on_disk(std::string_view bytes, const std::filesystem::path& folder) {
  // The system caches and maps a file in runs as long as its writes, so long ones would make one row cost megabytes.
  constexpr size_t kWrite = size_t{64} << 10;
  constexpr size_t kPiece = size_t{4} << 20;
  const Descriptor copy = unnamed_file(folder.c_str());
  if (copy.number() < 0 || !disk_has_room(copy, bytes.size())) return std::nullopt;
  for (size_t start = 0; start < bytes.size(); start += kPiece) {
    const std::string_view piece = bytes.substr(start, kPiece);
    for (size_t done = 0; done < piece.size();) {
      const ssize_t written = write(copy.number(), piece.data() + done, std::min(kWrite, piece.size() - done));
      if (written <= 0) return std::nullopt;
      done += written;
    }
    evict_mapped(piece);
  }
  const auto file = std::make_shared<MappedFile>(std::filesystem::path());
  file->is_copy = true;
  if (!file->map(copy, bytes.size())) return std::nullopt;
  madvise(const_cast<char*>(file->bytes.data()), bytes.size(), MADV_RANDOM);
  return SharedBytes{file->bytes, file, file.get()};
}

std::filesystem::path data_folder(const SharedBytes& bytes) {
  return bytes.file != nullptr && bytes.file->is_data ? bytes.file->path.parent_path() : std::filesystem::path();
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
  if (!is_in_mapping(bytes)) return;
  const size_t into_page = reinterpret_cast<uintptr_t>(bytes.data()) % static_cast<size_t>(sysconf(_SC_PAGESIZE));
  madvise(const_cast<char*>(bytes.data()) - into_page, bytes.size() + into_page, MADV_DONTNEED);
}

}  // namespace keel::os
