#include "os/folder.h"

namespace keel::os {

namespace fs = std::filesystem;

std::vector<FolderEntry> list_folder(const fs::path& path, std::error_code& error) {
  std::vector<FolderEntry> entries;
  for (fs::directory_iterator entry(path, error); !error && entry != fs::directory_iterator(); entry.increment(error)) {
    const std::string name = entry->path().filename().string();
    std::error_code of_broken_link;
    entries.push_back({name, entry->is_directory(of_broken_link), name.starts_with('.')});
  }
  return entries;
}

}  // namespace keel::os
