#include "api/watch.h"

#include <dlfcn.h>
#include <malloc.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <mutex>
#include <string_view>

namespace {

std::atomic<int64_t> allocations = 0;
std::mutex requests_mutex;
std::string requests;
// Who made the latest allocations. Looking a name up may allocate, so that waits until later.
std::array<std::atomic<const void*>, 4096> callers;

void note_allocation(const void* caller) { callers[allocations++ % callers.size()] = caller; }

bool is_in_gpu_driver(const void* address) {
  Dl_info place{};
  return dladdr(address, &place) != 0 && std::string_view(place.dli_fname).find("libcuda.so") != std::string_view::npos;
}

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier): the C library and the sanitizers choose these names.
#define KEEL_STAND_IN extern "C" __attribute__((visibility("default")))

#ifdef KEEL_SANITIZED

// The sanitizer owns malloc, and reports each call here.
KEEL_STAND_IN void __sanitizer_malloc_hook(const volatile void* /*address*/, size_t /*bytes*/) {
  note_allocation(nullptr);
}

#else

extern "C" {
void* __libc_malloc(size_t bytes);
void* __libc_calloc(size_t count, size_t bytes);
void* __libc_realloc(void* address, size_t bytes);
void* __libc_memalign(size_t alignment, size_t bytes);
}

KEEL_STAND_IN void* malloc(size_t bytes) noexcept {
  note_allocation(__builtin_return_address(0));
  return __libc_malloc(bytes);
}

KEEL_STAND_IN void* calloc(size_t count, size_t bytes) noexcept {
  note_allocation(__builtin_return_address(0));
  return __libc_calloc(count, bytes);
}

KEEL_STAND_IN void* realloc(void* address, size_t bytes) noexcept {
  note_allocation(__builtin_return_address(0));
  return __libc_realloc(address, bytes);
}

KEEL_STAND_IN void* memalign(size_t alignment, size_t bytes) noexcept {
  note_allocation(__builtin_return_address(0));
  return __libc_memalign(alignment, bytes);
}

KEEL_STAND_IN void* aligned_alloc(size_t alignment, size_t bytes) noexcept { return memalign(alignment, bytes); }

KEEL_STAND_IN int posix_memalign(void** address, size_t alignment, size_t bytes) noexcept {
  *address = memalign(alignment, bytes);
  return *address != nullptr ? 0 : ENOMEM;
}

KEEL_STAND_IN void* mmap(void* address, size_t bytes, int protection, int flags, int file, off_t offset) noexcept {
  note_allocation(__builtin_return_address(0));
  return reinterpret_cast<void*>(syscall(SYS_mmap, address, bytes, protection, flags, file, offset));
}

#endif
// NOLINTEND(bugprone-reserved-identifier)

KEEL_STAND_IN void* dlopen(const char* name, int flags) noexcept {
  if (name != nullptr) {
    const std::scoped_lock lock(requests_mutex);
    requests += std::string(name) + "\n";
  }
  return reinterpret_cast<decltype(&dlopen)>(dlsym(RTLD_NEXT, "dlopen"))(name, flags);
}

namespace keel::test {

int64_t count_allocations(FunctionRef<void()> work) {
  const int64_t before = allocations;
  work();
  const int64_t count = allocations - before;
  if (count > std::ssize(callers)) return count;
  int64_t in_driver = 0;
  for (int64_t i = before; i < before + count; ++i) in_driver += is_in_gpu_driver(callers[i % callers.size()]) ? 1 : 0;
  return count - in_driver;
}

std::string requested_libraries() {
  const std::scoped_lock lock(requests_mutex);
  return requests;
}

}  // namespace keel::test
