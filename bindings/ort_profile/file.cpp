#include "ort_profile/file.h"

#include <array>

#include "base/error.h"
#include "os/file.h"
#include "os/local_time.h"
#include "os/path.h"

namespace keel::ort_profile {
namespace {

std::string time_stamp() {
  const std::tm now = os::local_time();
  std::array<char, 32> stamp{};
  return {stamp.data(), std::strftime(stamp.data(), stamp.size(), "_%Y-%m-%d_%H-%M-%S", &now)};
}

void naming_in_errors(const std::filesystem::path& path, FunctionRef<void()> work) {
  try {
    work();
  } catch (const Error& error) {
    fail(error.code(), "the profile {}: {}", path.string(), error.what());
  }
}

}  // namespace

File::File(const std::string& prefix)
    : stem_(std::filesystem::absolute(prefix + time_stamp()).lexically_normal()),
      is_relative_(std::filesystem::path(prefix).is_relative()) {}

void File::check() const {
  naming_in_errors(numbered(1), [&] { os::check_replaceable(numbered(1)); });
}

std::string File::write(const Events& events) const {
  const std::string text = events.text();
  std::filesystem::path path = numbered(1);
  std::error_code ignored;
  naming_in_errors(path, [&] {
    os::with_folder_locked(path, [&] {
      for (int number = 2; std::filesystem::exists(os::system_path(path), ignored); ++number) path = numbered(number);
      os::replace_file(path, [&](std::ostream& file) { file << text; });
    });
  });
  if (is_relative_) path = path.lexically_proximate(std::filesystem::current_path(ignored));
  return path.string();
}

std::filesystem::path File::numbered(int number) const {
  return stem_.string() + (number > 1 ? formatted("_{}.json", number) : ".json");
}

}  // namespace keel::ort_profile
