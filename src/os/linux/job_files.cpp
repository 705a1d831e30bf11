#include "os/job_files.h"

#include <sys/file.h>
#include <sys/stat.h>

#include <cerrno>

#include "base/error.h"
#include "os/linux/descriptor.h"
#include "os/memory.h"

namespace keel::os {
namespace {

[[noreturn]] void cannot(std::string_view action) {
  const bool is_about_file = errno == ENOENT || errno == EACCES || errno == EPERM || errno == ELOOP ||
                             errno == ENOTDIR || errno == ENAMETOOLONG;
  fail(is_about_file ? ErrorCode::NoSuchFile : ErrorCode::DeviceFailure, "cannot {} it: {}", action,
       std::generic_category().message(errno));
}

FileStamp stamp_from(const struct stat& status) { return {status.st_size, status.st_mtime}; }

}  // namespace

FileStamp stamp_of(const std::filesystem::path& path) {
  struct stat status{};
  return stat(path.c_str(), &status) == 0 ? stamp_from(status) : FileStamp();
}

void read_plain_file(const std::filesystem::path& path, int64_t most_bytes, std::string& bytes, FileStamp& stamp) {
  stamp = {};
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) cannot("open");
  stamp = stamp_from(status);
  if (!S_ISREG(status.st_mode)) fail(ErrorCode::InvalidArgument, "it is not a plain file");
  if (status.st_size > most_bytes) {
    fail(ErrorCode::InvalidArgument, "it is too large: {}, and the limit is {}", size_text(status.st_size),
         size_text(most_bytes));
  }
  bytes.resize(status.st_size);
  // Without O_NONBLOCK, so that it waits for a file server that holds a lease.
  const int number = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (number < 0) cannot("open");
  size_t done = 0;
  int fault = 0;
  while (done < bytes.size() && fault == 0) {
    const ssize_t count = read(number, bytes.data() + done, bytes.size() - done);
    if (count == 0) bytes.resize(done);
    if (count > 0) done += count;
    if (count < 0 && errno != EINTR) fault = errno;
  }
  close(number);
  errno = fault;
  if (fault != 0) cannot("read");
}

GrowingFile::GrowingFile(const std::filesystem::path& path)
    : file_(open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666)) {
  if (file_ < 0) cannot("create");
  // Other failures mean that the file system has no locks.
  if (flock(file_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    close(file_);
    fail(ErrorCode::InvalidArgument, "another process is writing it");
  }
}

GrowingFile::~GrowingFile() { close(file_); }

int64_t GrowingFile::size() const { return lseek(file_, 0, SEEK_END); }

void GrowingFile::cut_to(int64_t bytes) const {
  if (ftruncate(file_, bytes) != 0) cannot("shorten");
}

void GrowingFile::append(std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = write(file_, bytes.data(), bytes.size());
    if (count < 0 && errno != EINTR) cannot("write");
    if (count > 0) bytes.remove_prefix(count);
  }
}

void GrowingFile::make_durable() const {
  if (fdatasync(file_) != 0 && errno != EINVAL && errno != EROFS) cannot("write");
}

}  // namespace keel::os
