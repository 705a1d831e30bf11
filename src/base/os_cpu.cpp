#include "base/os_cpu.h"

#include <cpuid.h>
#include <pthread.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <xmmintrin.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <set>
#include <thread>

#include "base/error.h"
#include "base/os_cgroup.h"

namespace keel::os {
namespace {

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
  constexpr int64_t kSmallestLevel1 = int64_t{32} << 10;
  constexpr int64_t kSmallestLevel2 = int64_t{256} << 10;
  __builtin_cpu_init();
  const bool avx2 = __builtin_cpu_supports("x86-64-v3") != 0;
  const bool avx512 = avx2 && __builtin_cpu_supports("x86-64-v4") != 0;
  const bool avx512_vnni = avx512 && __builtin_cpu_supports("avx512vnni") != 0;
  return {.name = brand_name(),
          .has_avx2 = avx2,
          .has_avx512 = avx512,
          .has_avx_vnni = avx2 && __builtin_cpu_supports("avxvnni") != 0,
          .has_avx512_vnni = avx512_vnni,
          .has_amx = avx512_vnni && __builtin_cpu_supports("amx-tile") != 0 && __builtin_cpu_supports("amx-int8") != 0,
          .level1_bytes = std::max<int64_t>(sysconf(_SC_LEVEL1_DCACHE_SIZE), kSmallestLevel1),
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

}  // namespace

const Processor& processor() {
  static const Processor detected = detect_processor();
  return detected;
}

bool enable_amx() {
  constexpr int kRequestPermission = 0x1023;  // ARCH_REQ_XCOMP_PERM, which older headers lack
  constexpr int kTileData = 18;
  static const bool enabled = processor().has_amx && syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
  return enabled;
}

int usable_cores() {
  const int cores = std::max(cores_in_affinity_mask(), 1);
  return std::min(cores, cgroup_quota(kOwnCgroups, kCgroupMount).value_or(cores));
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
