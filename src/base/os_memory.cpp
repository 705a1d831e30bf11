#include "base/os_memory.h"

#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <fstream>
#include <limits>

#include "base/checked.h"
#include "base/os_cgroup.h"

namespace keel::os {
namespace {

constexpr int64_t kAlignment = 64;
// From here on malloc would keep freed blocks, and weights that were only needed while loading would stay resident.
constexpr int64_t kMapThreshold = int64_t{256} << 10;
constexpr int64_t kHugePage = int64_t{2} << 20;
// From here on, asking the system what the process holds costs little beside filling the block.
constexpr int64_t kAskThreshold = int64_t{16} << 20;

std::atomic<int64_t> held = 0;
std::atomic<int64_t> chosen_limit = 0;

struct SystemLimit {
  int64_t bytes = std::numeric_limits<int64_t>::max();
  const char* owner = "this machine has";
};

SystemLimit find_system_limit() {
  SystemLimit limit;
  if (struct sysinfo info{}; sysinfo(&info) == 0)
    limit.bytes = static_cast<int64_t>((info.totalram + info.totalswap) * info.mem_unit);
  if (const auto group = cgroup_memory(kOwnCgroups, kCgroupMount); group && *group < limit.bytes)
    limit = {*group, "its container or cgroup allows"};
  return limit;
}

struct Usage {
  int64_t addresses = 0;
  int64_t resident = 0;  // without mapped files, which the system can drop
};

Usage usage_now() {
  int64_t total = 0;
  int64_t resident = 0;
  int64_t shared = 0;
  std::ifstream("/proc/self/statm") >> total >> resident >> shared;
  const int64_t page = sysconf(_SC_PAGESIZE);
  return {total * page, (resident - shared) * page};
}

void check_fits(int64_t bytes, int64_t in_use, int64_t limit, const char* owner) {
  if (bytes <= limit - in_use) return;
  fail(ErrorCode::OutOfMemory, "out of host memory: {} more were needed, with {} in use of the {} that {}",
       size_text(bytes), size_text(in_use), size_text(limit), owner);
}

// A large block starts on a huge page, so that all of it but the end can have them.
void* map(int64_t bytes) {
  const int64_t spare = bytes >= kHugePage ? kHugePage : 0;
  const int64_t length = round_up(bytes, sysconf(_SC_PAGESIZE));
  void* mapped = mmap(nullptr, length + spare, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) return nullptr;
  if (spare == 0) return mapped;
  const auto before = static_cast<int64_t>(-reinterpret_cast<uintptr_t>(mapped) % kHugePage);
  char* block = static_cast<char*>(mapped) + before;
  if (before > 0) munmap(mapped, before);
  munmap(block + length, spare - before);
  madvise(block, bytes, MADV_HUGEPAGE);
  return block;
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
  if (rlimit limit{}; getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur < RLIM_INFINITY / 2)
    check_fits(bytes, usage.addresses, static_cast<int64_t>(limit.rlim_cur), "`ulimit -v` allows");
}

std::shared_ptr<void> allocate(int64_t bytes) {
  check_room(bytes);
  void* block = is_mapped(bytes) ? map(bytes) : std::aligned_alloc(kAlignment, round_up(bytes + 1, kAlignment));
  if (block == nullptr) {
    fail(ErrorCode::OutOfMemory, "out of host memory: {} more were needed, and the system refused them",
         size_text(bytes));
  }
  held += bytes;
  return {block, [bytes](void* owned) {
            is_mapped(bytes) ? static_cast<void>(munmap(owned, bytes)) : std::free(owned);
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
