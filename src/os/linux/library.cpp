#include "os/library.h"

#include <dlfcn.h>
#include <unistd.h>

#include <cstdlib>

namespace keel::os {

Library::Library(const std::string& name) : handle_(dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL)) {
  if (handle_ != nullptr) return;
  const char* reason = dlerror();
  failure_ = reason != nullptr ? reason : name;
}

void* Library::find(const char* symbol) const { return is_open() ? dlsym(handle_, symbol) : nullptr; }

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
