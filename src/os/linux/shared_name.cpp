#include "os/shared_name.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <random>

#include "base/error.h"
#include "os/memory.h"

namespace keel::os {

SharedName::SharedName(size_t bytes) : key_(formatted("/keelrt-{}-{:08x}", getpid(), std::random_device()())) {
  const int descriptor = shm_open(key_.c_str(), O_RDWR | O_CREAT | O_EXCL, 0600);
  // Reserved now, since touching a page that does not fit would end the process.
  const int fault = descriptor < 0 ? errno : posix_fallocate(descriptor, 0, static_cast<off_t>(bytes));
  if (descriptor >= 0) close(descriptor);
  if (fault == 0) return;
  if (descriptor >= 0) shm_unlink(key_.c_str());
  fail(ErrorCode::OutOfMemory, "cannot make {} of shared memory: {}", size_text(static_cast<int64_t>(bytes)),
       std::generic_category().message(fault));
}

SharedName::~SharedName() { shm_unlink(key_.c_str()); }

}  // namespace keel::os
