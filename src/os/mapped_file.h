// Read-only views of whole files.
#pragma once

#include <filesystem>
#include <memory>
#include <string_view>

namespace keel {

namespace os {
struct MappedFile;
}

// Bytes, and whatever keeps them alive.
struct SharedBytes {
  std::string_view bytes;
  std::shared_ptr<const void> owner;
  const os::MappedFile* file = nullptr;  // set if the bytes are part of a mapping, which `owner` holds
};

namespace os {

// Fails with NoSuchFile and the system's reason.
SharedBytes map_file(const std::filesystem::path& path);

// Fails if the file has been written to since it was mapped: its bytes would then be another file's, or be gone. It may
// have been deleted, or replaced by renaming.
void check_unchanged(const MappedFile& file);

// Takes part of a file mapping out of the resident set. It is read again if it is touched. Other memory is left alone.
void evict_mapped(std::string_view bytes);

}  // namespace os
}  // namespace keel
