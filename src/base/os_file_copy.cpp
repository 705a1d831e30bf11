#include "base/os_file_copy.h"

#include <limits>

#include "base/error.h"
#include "base/os_job_files.h"
#include "base/os_memory.h"
#include "base/os_path.h"

namespace keel::os {

SharedBytes copy_of_file(const std::filesystem::path& path) {
  std::error_code ignored;
  const auto written = std::filesystem::last_write_time(system_path(path), ignored);
  check_room(stamp_of(path).bytes);
  const auto bytes = std::make_shared<std::string>();
  FileStamp stamp;
  try {
    read_plain_file(path, std::numeric_limits<int64_t>::max(), *bytes, stamp);
  } catch (const Error& error) {
    throw Error(ErrorCode::NoSuchFile, error.what());
  }
  if (std::ssize(*bytes) != stamp_of(path).bytes ||
      written != std::filesystem::last_write_time(system_path(path), ignored))
    fail(ErrorCode::NoSuchFile, "it changed while it was being read");
  return {*bytes, bytes};
}

}  // namespace keel::os
