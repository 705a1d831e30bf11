#include "os/file.h"

#include <sys/file.h>

#include <cerrno>
#include <fstream>
#include <random>

#include "base/error.h"
#include "os/linux/descriptor.h"

namespace keel::os {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void fail_to(std::string_view action, int code = errno) {
  fail(ErrorCode::NoSuchFile, "cannot {} it: {}", action, std::generic_category().message(code));
}

// Follows links, so that replacing a file through a link leaves the link in place.
fs::path target_of(const fs::path& path) {
  std::error_code error;
  fs::path target = fs::weakly_canonical(fs::absolute(path, error), error);
  if (error) fail_to("reach", error.value());
  return target;
}

}  // namespace

void check_replaceable(const fs::path& path) {
  if (path.empty()) fail(ErrorCode::InvalidArgument, "the file's name is empty");
  const fs::path target = target_of(path);
  std::error_code ignored;
  if (fs::exists(target, ignored) && !fs::is_regular_file(target, ignored))
    fail(ErrorCode::InvalidArgument, "it exists and is not a plain file");
  const fs::path folder = target.parent_path();
  if (!fs::is_directory(folder, ignored)) fail(ErrorCode::NoSuchFile, "there is no folder {}", folder.string());
}

void move_file(const fs::path& from, const fs::path& to) {
  std::error_code error;
  fs::rename(from, to, error);
  if (error) fail_to("replace", error.value());
}

void replace_file(const fs::path& path, FunctionRef<void(std::ostream&)> write) {
  check_replaceable(path);
  const fs::path target = target_of(path);
  std::random_device random;
  const fs::path partial = target.parent_path() / formatted(".keelrt-{:08x}{:08x}.partial", random(), random());
  std::error_code error;
  try {
    std::ofstream file(partial, std::ios::binary);
    if (!file) fail_to("create");
    write(file);
    file.close();
    if (!file) fail_to("write");
    if (fsync(Descriptor(partial.c_str()).number()) != 0 && (errno == EIO || errno == ENOSPC)) fail_to("write");
    move_file(partial, target);
  } catch (...) {
    fs::remove(partial, error);
    throw;
  }
}

void with_folder_locked(const fs::path& file, FunctionRef<void()> work) {
  const Descriptor folder(target_of(file).parent_path().c_str());
  while (folder.number() >= 0 && flock(folder.number(), LOCK_EX) != 0 && errno == EINTR) {
  }
  work();
}

}  // namespace keel::os
