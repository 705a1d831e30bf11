#include "os/library.h"

#include <dlfcn.h>
#include <unistd.h>

#include <cstdlib>

#include "base/error.h"
#include "os/plugin.h"

namespace keel::os {

Library::Library(const std::string& name) : handle_(dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL)) {
  if (handle_ != nullptr) return;
  const char* reason = dlerror();
  failure_ = reason != nullptr ? reason : name;
}

void* Library::find(const char* symbol) const { return is_open() ? dlsym(handle_, symbol) : nullptr; }

void* open_plugin(const std::filesystem::path& path) {
  if (void* handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL)) return handle;
  const char* reason = dlerror();
  fail(ErrorCode::NoSuchFile, "cannot load the library: {}", reason != nullptr ? reason : path.c_str());
}

void* find_in_plugin(void* handle, const char* symbol) {
  return dlsym(handle != nullptr ? handle : RTLD_DEFAULT, symbol);
}

bool is_cuda_library(const std::string& name) { return name.starts_with("libcuda.so"); }

std::optional<std::string> environment_variable(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr) return std::nullopt;
  return value;
}

void set_environment_variable(const char* name, const char* value) {
  value != nullptr ? setenv(name, value, 1) : unsetenv(name);
}

bool has_wsl_gpu() { return access("/dev/dxg", F_OK) == 0; }

}  // namespace keel::os
