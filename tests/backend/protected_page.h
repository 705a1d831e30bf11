// Host memory that ends where an access faults.
#pragma once

#ifdef _WIN32
#include <windows.h>
#else
#include <sys/mman.h>
#include <unistd.h>
#endif

#include <memory>

#include "base/error.h"

namespace keel::test {

#ifdef _WIN32

inline int64_t page_bytes() { return 4096; }

inline std::shared_ptr<void> allocate_before_protected_page(int64_t bytes) {
  void* start = VirtualAlloc(nullptr, bytes + page_bytes(), MEM_RESERVE, PAGE_NOACCESS);
  ensure(start != nullptr && VirtualAlloc(start, bytes, MEM_COMMIT, PAGE_READWRITE) != nullptr, "VirtualAlloc failed");
  return {start, [](void* address) { VirtualFree(address, 0, MEM_RELEASE); }};
}

#else

inline int64_t page_bytes() { return sysconf(_SC_PAGESIZE); }

// `bytes`, a multiple of the page size, followed by a page that may not be touched.
inline std::shared_ptr<void> allocate_before_protected_page(int64_t bytes) {
  const int64_t page = page_bytes();
  void* start = mmap(nullptr, bytes + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
  ensure(start != MAP_FAILED && mprotect(static_cast<uint8_t*>(start) + bytes, page, PROT_NONE) == 0, "mmap failed");
  return {start, [=](void* address) { munmap(address, bytes + page); }};
}

#endif

}  // namespace keel::test
