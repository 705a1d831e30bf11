// Read-only views of whole files.
#pragma once

#include <filesystem>
#include <memory>
#include <string_view>

namespace keel {

// Bytes, and whatever keeps them alive.
struct SharedBytes {
  std::string_view bytes;
  std::shared_ptr<const void> owner;
  bool is_file_mapping = false;
};

namespace os {

// Fails with NoSuchFile and the system's reason.
SharedBytes map_file(const std::filesystem::path& path);

// Takes part of a file mapping out of the resident set. It is read again if it is touched.
void evict_mapped(std::string_view bytes);

}  // namespace os
}  // namespace keel
