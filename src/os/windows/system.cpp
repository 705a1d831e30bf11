#include "os/windows/system.h"

#include <array>

#include "base/format.h"
#include "os/path.h"

namespace keel::os {

namespace fs = std::filesystem;

Handle::~Handle() {
  const DWORD code = GetLastError();
  if (raw_ != nullptr) CloseHandle(raw_);
  SetLastError(code);
}

std::wstring wide(std::string_view text) {
  const auto length = static_cast<int>(text.size());
  std::wstring result(text.size(), L'\0');
  result.resize(MultiByteToWideChar(CP_UTF8, 0, text.data(), length, result.data(), length));
  return result;
}

std::string narrow(std::wstring_view text) {
  const auto length = static_cast<int>(text.size());
  std::string result(3 * text.size(), '\0');
  result.resize(WideCharToMultiByte(CP_UTF8, 0, text.data(), length, result.data(), 3 * length, nullptr, nullptr));
  return result;
}

std::string reason_for(DWORD code) {
  std::array<wchar_t, 1024> text{};
  constexpr DWORD kFlags = FORMAT_MESSAGE_FROM_SYSTEM | FORMAT_MESSAGE_IGNORE_INSERTS | FORMAT_MESSAGE_MAX_WIDTH_MASK;
  FormatMessageW(kFlags, nullptr, code, 0, text.data(), text.size(), nullptr);
  std::string reason = narrow(text.data());
  reason.erase(reason.find_last_not_of(". \r\n") + 1);
  return reason.empty() ? formatted("error {} of Windows", code) : reason;
}

fs::path full_path(const fs::path& path) {
  const std::wstring full =
      filled_text([&](wchar_t* text, DWORD size) { return GetFullPathNameW(path.c_str(), size, text, nullptr); });
  return full.empty() ? path : fs::path(full);
}

fs::path system_folder() { return filled_text(GetSystemDirectoryW); }

Handle open_existing(const fs::path& path, DWORD access, DWORD flags) {
  return Handle(CreateFileW(system_path(path).c_str(), access, FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE,
                            nullptr, OPEN_EXISTING, flags | FILE_FLAG_BACKUP_SEMANTICS, nullptr));
}

bool read_facts(const Handle& file, BY_HANDLE_FILE_INFORMATION& facts) {
  return GetFileType(file.get()) == FILE_TYPE_DISK && GetFileInformationByHandle(file.get(), &facts) != 0;
}

bool flush_to_disk(HANDLE file) {
  return FlushFileBuffers(file) != 0 || GetLastError() == ERROR_INVALID_FUNCTION ||
         GetLastError() == ERROR_NOT_SUPPORTED;
}

OSVERSIONINFOW windows_version() {
  OSVERSIONINFOW version{.dwOSVersionInfoSize = sizeof(version)};
  if (auto* read = find_in_ntdll<LONG(OSVERSIONINFOW*)>("RtlGetVersion")) read(&version);
  return version;
}

}  // namespace keel::os
