#include "os/threads.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <ctime>
#include <thread>

#include "os/cpu.h"
#include "os/linux/cgroup.h"

namespace keel::os {

int usable_threads() {
  cpu_set_t mask;
  if (sched_getaffinity(getpid(), sizeof(mask), &mask) != 0) return usable_cores();
  const int threads = std::max(CPU_COUNT(&mask), 1);
  return std::min(threads, cgroup_quota(kOwnCgroups, kCgroupMount).value_or(threads));
}

double thread_cpu_seconds() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return static_cast<double>(time.tv_sec) + 1e-9 * static_cast<double>(time.tv_nsec);
}

void sleep_seconds(double seconds) { std::this_thread::sleep_for(std::chrono::duration<double>(seconds)); }

}  // namespace keel::os
