#include "os/proc_files.h"

#include <array>

#include "os/linux/descriptor.h"

namespace keel::os {

namespace fs = std::filesystem;

std::string read_text(const fs::path& path) {
  const Descriptor file(path.c_str());
  std::string text;
  std::array<char, 4096> block;
  for (ssize_t count = 0; (count = read(file.number(), block.data(), block.size())) > 0;)
    text.append(block.data(), count);
  return text;
}

std::string first_line(const fs::path& path) {
  const std::string text = read_text(path);
  return text.substr(0, text.find('\n'));
}

double seconds_per_tick() { return 1.0 / static_cast<double>(sysconf(_SC_CLK_TCK)); }

}  // namespace keel::os
