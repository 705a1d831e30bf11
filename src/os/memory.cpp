#include "os/memory.h"

#include <algorithm>
#include <atomic>
#include <cstdlib>

#include "base/checked.h"
#include "base/error.h"
#include "os/pages.h"

namespace keel::os {
namespace {

constexpr int64_t kAlignment = 64;  // a cache line, which no two blocks share
// Blocks of this size and more are mapped directly. malloc would keep them once freed, so weights that were only needed
// while loading would stay resident.
constexpr int64_t kMapThreshold = int64_t{256} << 10;
// For blocks of this size and more, asking the system what the process holds costs little beside filling the block.
constexpr int64_t kAskThreshold = int64_t{16} << 20;

std::atomic<int64_t> held = 0;
std::atomic<int64_t> chosen_limit = 0;

void check_fits(int64_t bytes, int64_t in_use, int64_t limit, const char* owner) {
  if (bytes <= limit - in_use) return;
  fail(ErrorCode::OutOfMemory, "out of host memory: {} more were needed, with {} in use of the {} that {}",
       size_text(bytes), size_text(in_use), size_text(limit), owner);
}

bool is_mapped(int64_t bytes) {
#ifdef KEEL_SANITIZED
  return bytes >= kAskThreshold;  // a sanitizer guards only malloc's blocks
#else
  return bytes >= kMapThreshold;
#endif
}

}  // namespace

// Linux grants more than it has and kills the process that then uses it, so a refusal has to come from here.
void check_room(int64_t bytes) {
  if (const int64_t limit = chosen_limit; limit > 0) check_fits(bytes, held, limit, "KeelRT was allowed");
  if (bytes < kMapThreshold) return;
  static const SystemLimit kSystem = find_system_limit();
  const Usage usage = bytes >= kAskThreshold ? usage_now() : Usage();
  check_fits(bytes, std::max<int64_t>(held, usage.resident), kSystem.bytes, kSystem.owner);
  if (const auto limit = address_limit()) check_fits(bytes, usage.addresses, *limit, "`ulimit -v` allows");
}

std::shared_ptr<void> allocate(int64_t bytes) {
  check_room(bytes);
  // Aligning malloc's block here is several times as quick as aligned_alloc, which bypasses glibc's per-thread cache.
  void* const block = is_mapped(bytes) ? map_pages(bytes) : std::malloc(round_up(bytes, kAlignment) + kAlignment);
  if (block == nullptr) {
    fail(ErrorCode::OutOfMemory, "out of host memory: {} more were needed, and the system refused them",
         size_text(bytes));
  }
  held += bytes;
  const uintptr_t padding = -reinterpret_cast<uintptr_t>(block) % kAlignment;
  return {static_cast<char*>(block) + padding, [block, bytes](void* /*aligned*/) {
            is_mapped(bytes) ? unmap_pages(block, bytes) : std::free(block);
            held -= bytes;
          }};
}

void set_memory_limit(int64_t bytes) { chosen_limit = bytes; }

std::string size_text(int64_t bytes) {
  if (bytes < 10'000) return formatted("{} bytes", bytes);
  auto size = static_cast<double>(bytes) / 1024;
  for (const char* unit : {"KiB", "MiB", "GiB"}) {
    if (size < 1024) return formatted("{:.1f} {}", size, unit);
    size /= 1024;
  }
  return formatted("{:.1f} TiB", size);
}

}  // namespace keel::os
