// The Windows API and helpers for it. Each other file of this folder implements the header of the same name in src/os.
#pragma once

#ifndef NOMINMAX
#define NOMINMAX
#endif
#define WIN32_LEAN_AND_MEAN
#include <windows.h>

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

namespace keel::os {

// Closing one leaves GetLastError() as it was.
class Handle {
 public:
  // Windows has two values for "none".
  explicit Handle(HANDLE raw) : raw_(raw == INVALID_HANDLE_VALUE ? nullptr : raw) {}
  ~Handle();
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;

  [[nodiscard]] HANDLE get() const { return raw_; }
  explicit operator bool() const { return raw_ != nullptr; }

 private:
  HANDLE raw_;
};

// Between UTF-8 and UTF-16. What is not valid becomes U+FFFD.
std::wstring wide(std::string_view text);
std::string narrow(std::wstring_view text);

// The system's words for a value of GetLastError().
std::string reason_for(DWORD code);

// Calls a function that gives the length of its text, or the size that it needs. Empty if it fails.
template <class Fill>
std::wstring filled_text(const Fill& fill) {
  std::wstring text(MAX_PATH, L'\0');
  DWORD length = 0;
  while ((length = fill(text.data(), static_cast<DWORD>(text.size()))) >= text.size()) text.resize(2 * size_t{length});
  text.resize(length);
  return text;
}

// Absolute, with backslashes, and without "." and "..". It reads no file.
std::filesystem::path full_path(const std::filesystem::path& path);
std::filesystem::path system_folder();

// Of a file or a folder, which others may still read, write, rename and delete.
Handle open_existing(const std::filesystem::path& path, DWORD access, DWORD flags = 0);

// False for a pipe or a device, such as NUL.
bool read_facts(const Handle& file, BY_HANDLE_FILE_INFORMATION& facts);
inline bool is_folder(const BY_HANDLE_FILE_INFORMATION& facts) {
  return (facts.dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY) != 0;
}
inline int64_t size_in(const BY_HANDLE_FILE_INFORMATION& facts) {
  return (int64_t{facts.nFileSizeHigh} << 32) | facts.nFileSizeLow;
}

// Also true where the file system has no way to flush.
bool flush_to_disk(HANDLE file);

constexpr int64_t kTicksPerSecond = 10'000'000;
inline int64_t ticks_of(FILETIME time) { return (int64_t{time.dwHighDateTime} << 32) | time.dwLowDateTime; }
inline double seconds_of(int64_t ticks) { return static_cast<double>(ticks) / kTicksPerSecond; }

// A function that has no import library, or null.
template <class Function>
Function* find_in_ntdll(const char* name) {
  return reinterpret_cast<Function*>(
      reinterpret_cast<void (*)()>(GetProcAddress(GetModuleHandleW(L"ntdll.dll"), name)));
}

// The true one, whatever the program's manifest says.
OSVERSIONINFOW windows_version();

}  // namespace keel::os
