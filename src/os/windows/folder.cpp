#include <memory>

#include "os/folder.h"
#include "os/path.h"
#include "os/windows/system.h"

namespace keel::os {

std::vector<FolderEntry> list_folder(const std::filesystem::path& path, std::error_code& error) {
  std::vector<FolderEntry> entries;
  WIN32_FIND_DATAW found{};
  HANDLE search = FindFirstFileExW(system_path(path / "*").c_str(), FindExInfoBasic, &found, FindExSearchNameMatch,
                                   nullptr, FIND_FIRST_EX_LARGE_FETCH);
  const std::unique_ptr<void, decltype(&FindClose)> open(search == INVALID_HANDLE_VALUE ? nullptr : search, FindClose);
  for (bool has_one = open != nullptr; has_one; has_one = FindNextFileW(search, &found) != 0) {
    const std::string name = narrow(found.cFileName);
    if (name == "." || name == "..") continue;
    entries.push_back({name, (found.dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY) != 0,
                       name.starts_with('.') || (found.dwFileAttributes & FILE_ATTRIBUTE_HIDDEN) != 0});
  }
  // The root of an empty drive does not even hold ".".
  const DWORD code = GetLastError();
  const bool is_whole = code == ERROR_NO_MORE_FILES || code == ERROR_FILE_NOT_FOUND;
  error.assign(is_whole ? 0 : static_cast<int>(code), std::system_category());
  return entries;
}

}  // namespace keel::os
