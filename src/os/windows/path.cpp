#include "os/path.h"
#include "os/windows/system.h"

namespace keel::os {

namespace fs = std::filesystem;

fs::path real_path(const fs::path& path, std::error_code& error) {
  error.clear();
  const Handle file = open_existing(path, 0);
  if (!file) {
    error.assign(static_cast<int>(GetLastError()), std::system_category());
    return {};
  }
  const std::wstring name =
      filled_text([&](wchar_t* text, DWORD size) { return GetFinalPathNameByHandleW(file.get(), text, size, 0); });
  if (name.starts_with(LR"(\\?\UNC\)")) return LR"(\\)" + name.substr(8);
  // Devices, and some RAM disks and cloud drives, have no such name.
  return name.starts_with(LR"(\\?\)") ? fs::path(name.substr(4)) : full_path(path);
}

fs::path destination(const fs::path& path) {
  const fs::path full = full_path(path);
  std::error_code error;
  if (fs::path found = real_path(full, error); !error) return found;
  const fs::path folder = real_path(full.parent_path(), error);
  return error ? full : folder / full.filename();
}

fs::path system_path(const fs::path& path) {
  constexpr size_t kLongestFolder = MAX_PATH - 13;
  std::wstring full = full_path(path).native();
  if (full.size() <= kLongestFolder || full.starts_with(LR"(\\?\)") || full.starts_with(LR"(\\.\)")) return full;
  return full.starts_with(LR"(\\)") ? LR"(\\?\UNC)" + full.substr(1) : LR"(\\?\)" + full;
}

bool is_same_place(const fs::path& a, const fs::path& b) {
  std::error_code ignored;
  return fs::equivalent(system_path(a), system_path(b), ignored) ||
         CompareStringOrdinal(destination(a).c_str(), -1, destination(b).c_str(), -1, TRUE) == CSTR_EQUAL;
}

}  // namespace keel::os
