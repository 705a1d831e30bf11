// Shared libraries that are opened at run time, and what is needed to explain why one is missing.
#pragma once

#include <optional>
#include <string>

namespace keel::os {

// A library stays loaded until the process ends.
class Library {
 public:
  // `name` is a path, or a file name that is searched for in the system's way. On Windows it must be the name of a
  // file in the system folder.
  explicit Library(const std::string& name);

  [[nodiscard]] bool is_open() const { return handle_ != nullptr; }
  // The system's reason why it is not open.
  [[nodiscard]] const std::string& failure() const { return failure_; }
  // Null if there is no such symbol.
  [[nodiscard]] void* find(const char* symbol) const;

 private:
  void* handle_;
  std::string failure_;
};

// Whether a loaded file of this name is the CUDA driver's library.
bool is_cuda_library(const std::string& name);

std::optional<std::string> environment_variable(const char* name);
// Null removes it. No other thread may be reading the environment.
void set_environment_variable(const char* name, const char* value);

// Whether this is Linux under WSL2 with a GPU passed through from Windows.
bool has_wsl_gpu();

}  // namespace keel::os
