#include "base/os_cpu.h"

#include <cpuid.h>
#include <pthread.h>
#include <sched.h>
#include <unistd.h>
#include <xmmintrin.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <set>
#include <thread>

#include "base/checked.h"

namespace keel::os {
namespace {

namespace fs = std::filesystem;

std::string brand_name() {
  std::array<unsigned, 13> words{};  // the last one ends the string
  for (size_t leaf = 0; leaf < 3; ++leaf) {
    unsigned* word = &words[4 * leaf];
    __get_cpuid(0x80000002U + leaf, word, word + 1, word + 2, word + 3);
  }
  const std::string name(reinterpret_cast<const char*>(words.data()));
  const size_t first = name.find_first_not_of(' ');
  return first == std::string::npos ? "x86-64" : name.substr(first, name.find_last_not_of(' ') - first + 1);
}

Processor detect_processor() {
  constexpr int64_t kSmallestLevel2 = int64_t{256} << 10;
  __builtin_cpu_init();
  const bool avx2 = __builtin_cpu_supports("x86-64-v3") != 0;
  return {.name = brand_name(),
          .has_avx2 = avx2,
          .has_avx512 = avx2 && __builtin_cpu_supports("x86-64-v4") != 0,
          .level2_bytes = std::max<int64_t>(sysconf(_SC_LEVEL2_CACHE_SIZE), kSmallestLevel2)};
}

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

std::optional<int> quota_of(const fs::path& group) {
  int64_t quota = 0;  // stays 0 for version 2's "max"; version 1 writes -1
  int64_t period = 0;
  if (std::ifstream unified(group / "cpu.max"); unified) {
    unified >> quota >> period;
  } else {
    std::ifstream(group / "cpu.cfs_quota_us") >> quota;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return static_cast<int>(std::min<int64_t>(ceil_div(quota, period), CPU_SETSIZE));
}

}  // namespace

const Processor& processor() {
  static const Processor detected = detect_processor();
  return detected;
}

std::optional<int> cgroup_quota(const fs::path& membership, const fs::path& mount) {
  std::optional<int> tightest;
  std::ifstream lines(membership);
  for (std::string line; std::getline(lines, line);) {  // "id:controllers:path"
    const size_t first = line.find(':');
    const size_t second = line.find(':', first + 1);
    if (second == std::string::npos) continue;
    const std::string controllers = line.substr(first + 1, second - first - 1);
    if (!controllers.empty() && ("," + controllers + ",").find(",cpu,") == std::string::npos) continue;
    // A container sees its own group at the mount point, whatever the path says, so the walk ends there.
    for (fs::path group = fs::path(line.substr(second + 1)).relative_path();; group = group.parent_path()) {
      const std::optional<int> quota = quota_of(mount / controllers / group);
      if (quota && (!tightest || *quota < *tightest)) tightest = quota;
      if (group.empty()) break;
    }
  }
  return tightest;
}

int usable_cores() {
  const int cores = std::max(cores_in_affinity_mask(), 1);
  return std::min(cores, cgroup_quota("/proc/self/cgroup", "/sys/fs/cgroup").value_or(cores));
}

void on_fork_in_child(void (*handler)()) {
  if (pthread_atfork(nullptr, nullptr, handler) != 0) fail(ErrorCode::OutOfMemory, "out of memory for a fork handler");
}

void relax() { _mm_pause(); }

FloatMode float_mode() {
  constexpr unsigned kStatusFlags = 0x3f;
  return static_cast<FloatMode>(_mm_getcsr() & ~kStatusFlags);
}

void set_float_mode(FloatMode mode) {
  if (mode != float_mode()) _mm_setcsr(static_cast<unsigned>(mode));
}

}  // namespace keel::os
