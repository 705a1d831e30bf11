#include "os/program.h"

#include <unistd.h>

#include <cerrno>
#include <system_error>
#include <vector>

#include "base/error.h"

namespace keel::os {

std::filesystem::path own_program() { return std::filesystem::read_symlink("/proc/self/exe"); }

void become(const std::filesystem::path& program, std::span<const std::string> arguments) {
  std::vector<const char*> words{program.c_str()};
  for (const std::string& argument : arguments) words.push_back(argument.c_str());
  words.push_back(nullptr);
  execv(program.c_str(), const_cast<char* const*>(words.data()));
  const std::string reason = std::generic_category().message(errno);
  fail(ErrorCode::NoSuchFile, "cannot start {}: {}", program.string(), reason);
}

}  // namespace keel::os
