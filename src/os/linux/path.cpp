#include "os/path.h"

namespace keel::os {

namespace fs = std::filesystem;

fs::path real_path(const fs::path& path, std::error_code& error) { return fs::canonical(path, error); }

fs::path destination(const fs::path& path) {
  std::error_code error;
  const fs::path found = fs::weakly_canonical(fs::absolute(path, error), error);
  return error ? path : found;
}

fs::path system_path(const fs::path& path) { return path; }

bool is_same_place(const fs::path& a, const fs::path& b) {
  std::error_code ignored;
  return fs::equivalent(a, b, ignored) || destination(a) == destination(b);
}

}  // namespace keel::os
