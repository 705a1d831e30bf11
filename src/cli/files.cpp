#include "cli/files.h"

#include <array>
#include <cerrno>
#include <fstream>
#include <random>

#include "cli/text.h"

namespace keelrt::cli {
namespace {

namespace fs = std::filesystem;

std::string system_reason() { return std::generic_category().message(errno); }

}  // namespace

std::string read_file(const fs::path& path) {
  if (fs::is_directory(path)) reject("it is a folder, not a file");
  if (fs::is_character_file(path)) reject("it is a device, not a file");
  std::ifstream file(path, std::ios::binary);
  if (!file) reject("cannot open it: {}", system_reason());
  std::string bytes;
  if (fs::is_regular_file(path)) bytes.reserve(fs::file_size(path));
  std::array<char, 1 << 16> block{};
  while (file.read(block.data(), block.size()).gcount() > 0) bytes.append(block.data(), file.gcount());
  if (file.bad()) reject("cannot read it: {}", system_reason());
  return bytes;
}

void check_replaceable(const fs::path& path) {
  if (fs::exists(path) && !fs::is_regular_file(path)) reject("it exists and is not a plain file");
  const fs::path folder = fs::absolute(path).parent_path();
  if (!fs::is_directory(folder)) reject("there is no folder {}", folder.string());
}

void replace_file(const fs::path& path, keel::FunctionRef<void(std::ostream&)> write) {
  const fs::path target = fs::weakly_canonical(path);  // A link stays a link.
  const fs::path partial = target.parent_path() / formatted(".keelrt-{:08x}.partial", std::random_device()());
  try {
    std::ofstream file(partial, std::ios::binary);
    if (!file) reject("cannot create it: {}", system_reason());
    write(file);
    file.close();
    if (!file) reject("cannot write it: {}", system_reason());
    fs::rename(partial, target);
  } catch (...) {
    std::error_code ignored;
    fs::remove(partial, ignored);
    throw;
  }
}

}  // namespace keelrt::cli
