#include "os/library.h"
#include "base/error.h"
#include "base/text.h"
#include "os/delayed_library.h"
#include "os/platform.h"
#include "os/plugin.h"
#include "os/windows/system.h"

namespace keel::os {
namespace {

// Null if it fails, and then GetLastError() says why.
HMODULE load_quietly(const wchar_t* name, DWORD folders) {
  // Without this mode, a damaged library would open a dialogue box.
  DWORD mode = 0;
  SetThreadErrorMode(SEM_FAILCRITICALERRORS, &mode);
  const HMODULE handle = LoadLibraryExW(name, nullptr, folders);
  const DWORD code = GetLastError();
  SetThreadErrorMode(mode, nullptr);
  SetLastError(code);
  return handle;
}

}  // namespace

std::string load_delayed_library(const char* name) {
  const std::wstring file = wide(name);
  if (load_quietly(file.c_str(), LOAD_LIBRARY_SEARCH_APPLICATION_DIR | LOAD_LIBRARY_SEARCH_SYSTEM32) != nullptr)
    return {};
  return reason_for(GetLastError());
}

// Never from the program's folder, the current one or the PATH, where anyone may have left a library of that name.
Library::Library(const std::string& name) : handle_(nullptr) {
  if (name.find_first_of("/\\:") != std::string::npos) {
    failure_ = formatted("{} is not in the system folder", name);
    return;
  }
  const std::filesystem::path path = system_folder() / name;
  handle_ = load_quietly(path.c_str(), LOAD_LIBRARY_SEARCH_SYSTEM32);
  const DWORD code = GetLastError();
  if (handle_ == nullptr) failure_ = formatted("{}: {}", path.string(), reason_for(code));
}

void* Library::find(const char* symbol) const {
  return is_open() ? reinterpret_cast<void*>(GetProcAddress(static_cast<HMODULE>(handle_), symbol)) : nullptr;
}

// With a folder, the library's own dependencies are also searched for there.
void* open_plugin(const std::filesystem::path& path) {
  const HMODULE handle = path.has_parent_path()
                             ? load_quietly(std::filesystem::absolute(path).c_str(), LOAD_WITH_ALTERED_SEARCH_PATH)
                             : load_quietly(path.c_str(), 0);
  const DWORD code = GetLastError();
  if (handle == nullptr)
    fail(ErrorCode::NoSuchFile, "cannot load the library: {}: {}", path.string(), reason_for(code));
  return handle;
}

void* find_in_plugin(void* handle, const char* symbol) {
  const HMODULE module = handle != nullptr ? static_cast<HMODULE>(handle) : GetModuleHandleW(nullptr);
  return reinterpret_cast<void*>(GetProcAddress(module, symbol));
}

bool is_cuda_library(const std::string& name) { return lower_case(name) == kCudaLibrary; }

// Not getenv(), whose copy is in a legacy code page and misses what a .NET program sets.
std::optional<std::string> environment_variable(const char* name) {
  const std::wstring key = wide(name);
  if (GetEnvironmentVariableW(key.c_str(), nullptr, 0) == 0) return std::nullopt;
  return narrow(
      filled_text([&](wchar_t* text, DWORD size) { return GetEnvironmentVariableW(key.c_str(), text, size); }));
}

void set_environment_variable(const char* name, const char* value) {
  SetEnvironmentVariableW(wide(name).c_str(), value != nullptr ? wide(value).c_str() : nullptr);
}

bool has_wsl_gpu() { return false; }

}  // namespace keel::os
