#include "tools/common/files.h"

#include <array>
#include <cerrno>
#include <fstream>

#include "os/path.h"
#include "tools/common/text.h"

namespace keelrt::tools {
namespace {

namespace fs = std::filesystem;

std::string system_reason() { return std::generic_category().message(errno); }

}  // namespace

std::string read_file(const fs::path& given) {
  const fs::path path = keel::os::system_path(given);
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

void check_is_ours(const fs::path& path, std::initializer_list<std::string_view> openings, std::string_view advice) {
  std::error_code ignored;
  if (!fs::is_regular_file(keel::os::system_path(path), ignored)) return;
  std::ifstream file(keel::os::system_path(path), std::ios::binary);
  std::string start(std::ranges::max(openings, {}, &std::string_view::size).size(), '\0');
  start.resize(file.read(start.data(), std::ssize(start)).gcount());
  const auto opens_it = [&](std::string_view opening) {
    return opening.starts_with(start) || start.starts_with(opening);
  };
  if (!file.is_open() || std::ranges::none_of(openings, opens_it))
    reject("{} exists and was not written by KeelRT, so it is left alone. {}", path.string(), advice);
}

}  // namespace keelrt::tools
