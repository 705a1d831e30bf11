#include "base/os_memory.h"

#include <sys/mman.h>

#include <cstdlib>

#include "base/checked.h"

namespace keel::os {
namespace {

constexpr int64_t kAlignment = 64;
// From here on malloc would keep freed blocks, and weights that were only needed while loading would stay resident.
constexpr int64_t kMapThreshold = int64_t{256} << 10;
constexpr int64_t kHugePage = int64_t{2} << 20;

}  // namespace

std::shared_ptr<void> allocate(int64_t bytes) {
  if (bytes >= kMapThreshold) {
    void* block = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (block != MAP_FAILED) {
      if (bytes >= kHugePage) madvise(block, bytes, MADV_HUGEPAGE);
      return {block, [bytes](void* mapped) { munmap(mapped, bytes); }};
    }
  } else if (void* block = std::aligned_alloc(kAlignment, round_up(bytes + 1, kAlignment))) {
    return {block, [](void* allocated) { std::free(allocated); }};
  }
  fail(ErrorCode::OutOfMemory, "out of host memory: {} bytes were needed", bytes);
}

}  // namespace keel::os
