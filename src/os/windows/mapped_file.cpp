#include "os/mapped_file.h"
#include "base/error.h"
#include "os/file_copy.h"
#include "os/memory.h"
#include "os/path.h"
#include "os/windows/system.h"

namespace keel::os {

struct MappedFile {
  explicit MappedFile(const std::filesystem::path& where)
      : path(destination(where)), handle(open_existing(where, GENERIC_READ)) {}
  ~MappedFile() {
    if (start != nullptr) UnmapViewOfFile(start);
  }
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;

  std::filesystem::path path;
  Handle handle;  // follows the file if it is renamed
  BY_HANDLE_FILE_INFORMATION facts{};
  void* start = nullptr;
};

SharedBytes map_file(const std::filesystem::path& path) {
  const auto file = std::make_shared<MappedFile>(path);
  if (!file->handle) fail(ErrorCode::NoSuchFile, "cannot open the file: {}", reason_for(GetLastError()));
  if (!read_facts(file->handle, file->facts))
    fail(ErrorCode::NoSuchFile, "this is a pipe or a device, not a regular file");
  if (is_folder(file->facts)) fail(ErrorCode::NoSuchFile, "this is a directory, not a file");
  const int64_t size = size_in(file->facts);
  if (size == 0) return {};
  const Handle section(CreateFileMappingW(file->handle.get(), nullptr, PAGE_READONLY, 0, 0, nullptr));
  if (section) file->start = MapViewOfFile(section.get(), FILE_MAP_READ, 0, 0, size);
  if (file->start == nullptr) {
    const DWORD code = GetLastError();
    if (code == ERROR_NOT_ENOUGH_MEMORY)
      fail(ErrorCode::OutOfMemory, "out of address space: {} more were needed to map the file", size_text(size));
    fail(ErrorCode::NoSuchFile, "cannot map the file: {}", reason_for(code));
  }
  return {{static_cast<const char*>(file->start), static_cast<size_t>(size)}, file, file.get()};
}

// Windows has no files without a name.
std::optional<SharedBytes> map_temporary_copy(const std::filesystem::path& /*path*/) { return std::nullopt; }

std::optional<SharedBytes> map_copy_on_disk(std::string_view /*bytes*/, const std::filesystem::path& /*folder*/) {
  return std::nullopt;
}

SharedBytes map_data_file(const std::filesystem::path& path) { return map_file(path); }

// It could not be copied anyway.
std::filesystem::path data_folder(const SharedBytes& /*bytes*/) { return {}; }

bool follows_its_file(const SharedBytes& bytes) { return bytes.file != nullptr; }

void check_unchanged(const MappedFile& file) {
  const auto stamp = [](const BY_HANDLE_FILE_INFORMATION& facts) {
    return std::pair(size_in(facts), ticks_of(facts.ftLastWriteTime));
  };
  if (BY_HANDLE_FILE_INFORMATION now{}; read_facts(file.handle, now) && stamp(now) != stamp(file.facts)) {
    fail(ErrorCode::NoSuchFile,
         "{} has changed since the model was loaded, and these inputs need it read again; load it anew",
         file.path.string());
  }
}

// Unlocking pages that are not locked takes them out of the working set.
void evict_mapped(std::string_view bytes) {
  MEMORY_BASIC_INFORMATION region{};
  if (VirtualQuery(bytes.data(), &region, sizeof(region)) != 0 && region.Type == MEM_MAPPED)
    VirtualUnlock(const_cast<char*>(bytes.data()), bytes.size());
}

}  // namespace keel::os
