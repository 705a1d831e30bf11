#include "os/pages.h"

#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include <fstream>

#include "base/checked.h"
#include "os/linux/cgroup.h"

namespace keel::os {

SystemLimit find_system_limit() {
  SystemLimit limit;
  if (struct sysinfo info{}; sysinfo(&info) == 0)
    limit.bytes = static_cast<int64_t>((info.totalram + info.totalswap) * info.mem_unit);
  if (const auto group = cgroup_memory(kOwnCgroups, kCgroupMount); group && *group < limit.bytes)
    limit = {*group, "its container or cgroup allows"};
  return limit;
}

std::optional<int64_t> address_limit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_AS, &limit) != 0 || limit.rlim_cur >= RLIM_INFINITY / 2) return std::nullopt;
  return static_cast<int64_t>(limit.rlim_cur);
}

Usage usage_now() {
  int64_t total = 0;
  int64_t resident = 0;
  int64_t shared = 0;
  std::ifstream("/proc/self/statm") >> total >> resident >> shared;
  const int64_t page = sysconf(_SC_PAGESIZE);
  return {total * page, (resident - shared) * page};
}

// A large block starts on a huge page, so that all of it but the end can have them.
void* map_pages(int64_t bytes) {
  constexpr int64_t kHugePage = int64_t{2} << 20;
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

void unmap_pages(void* block, int64_t bytes) { munmap(block, bytes); }

}  // namespace keel::os
