#include "os/cpu.h"

#include <pthread.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <set>
#include <thread>

#include "base/error.h"
#include "os/linux/cgroup.h"
#include "os/processor.h"

namespace keel::os {
namespace {

int cores_in_affinity_mask() {
  cpu_set_t mask;
  if (sched_getaffinity(getpid(), sizeof(mask), &mask) != 0) {
    return static_cast<int>(std::thread::hardware_concurrency());
  }
  std::set<std::string> cores;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &mask) == 0) continue;
    std::string siblings;
    std::ifstream(formatted("/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", cpu)) >> siblings;
    cores.insert(siblings.empty() ? std::to_string(cpu) : siblings);
  }
  return static_cast<int>(cores.size());
}

}  // namespace

int64_t reported_cache_bytes(int level) {
  if (const int64_t bytes = sysconf(level == 1 ? _SC_LEVEL1_DCACHE_SIZE : _SC_LEVEL2_CACHE_SIZE); bytes > 0)
    return bytes;
  // glibc asks only x86 processors. Index 1 is the cache of instructions.
  int64_t kibibytes = 0;
  std::ifstream(formatted("/sys/devices/system/cpu/cpu0/cache/index{}/size", level == 1 ? 0 : 2)) >> kibibytes;
  return kibibytes << 10;
}

bool enable_amx() {
#ifdef SYS_arch_prctl
  constexpr int kRequestPermission = 0x1023;  // ARCH_REQ_XCOMP_PERM, which older headers lack
  constexpr int kTileData = 18;
  static const bool enabled = processor().has_amx && syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
  return enabled;
#else
  return false;
#endif
}

int usable_cores() {
  const int cores = std::max(cores_in_affinity_mask(), 1);
  return std::min(cores, cgroup_quota(kOwnCgroups, kCgroupMount).value_or(cores));
}

void place_worker(int /*number*/) {}

void on_fork_in_child(void (*handler)()) {
  if (pthread_atfork(nullptr, nullptr, handler) != 0) fail(ErrorCode::OutOfMemory, "out of memory for a fork handler");
}

}  // namespace keel::os
