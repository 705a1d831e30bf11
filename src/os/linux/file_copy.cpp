#include "os/file_copy.h"

#include <limits>

#include "base/error.h"
#include "os/job_files.h"
#include "os/memory.h"
#include "os/path.h"

namespace keel::os {
namespace {

SharedBytes read_into_memory(const std::filesystem::path& path) {
  check_room(stamp_of(path).bytes);
  const auto bytes = std::make_shared<std::string>();
  FileStamp stamp;
  try {
    read_plain_file(path, std::numeric_limits<int64_t>::max(), *bytes, stamp);
  } catch (const Error& error) {
    throw Error(ErrorCode::NoSuchFile, error.what());
  }
  return {*bytes, bytes};
}

template <class Copy>
SharedBytes copy_while_unchanged(const std::filesystem::path& path, const Copy& make_copy) {
  std::error_code ignored;
  const auto written = std::filesystem::last_write_time(system_path(path), ignored);
  SharedBytes copy = make_copy();
  if (std::ssize(copy.bytes) != stamp_of(path).bytes ||
      written != std::filesystem::last_write_time(system_path(path), ignored))
    fail(ErrorCode::NoSuchFile, "it changed while it was being read");
  return copy;
}

}  // namespace

SharedBytes copy_of_file(const std::filesystem::path& path) {
  return copy_while_unchanged(path, [&] { return read_into_memory(path); });
}

SharedBytes snapshot_of_file(const std::filesystem::path& path) {
  return copy_while_unchanged(path, [&] {
    const std::optional<SharedBytes> mapped = map_temporary_copy(path);
    return mapped ? *mapped : read_into_memory(path);
  });
}

}  // namespace keel::os
