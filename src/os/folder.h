// What a folder holds. On Windows, std::filesystem lists the current folder in place of one whose path is long.
#pragma once

#include <filesystem>
#include <string>
#include <system_error>
#include <vector>

namespace keel::os {

struct FolderEntry {
  std::string name;
  bool is_folder = false;  // or a link to one
  bool is_hidden = false;  // by a leading dot, or by Windows' attribute
};

// In no order. With an error, it gives those that it found before.
std::vector<FolderEntry> list_folder(const std::filesystem::path& path, std::error_code& error);

}  // namespace keel::os
