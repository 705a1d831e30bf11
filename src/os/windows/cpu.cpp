// Implements both cpu.h and threads.h.
#include <cmath>

#include "os/cpu.h"
#include "os/processor.h"
#include "os/threads.h"
#include "os/windows/system.h"
#include "os/windows/topology.h"

namespace keel::os {
namespace {

std::vector<Core> own_cores() { return allowed_cores(topology().cores, own_affinity()); }

int within_quota(int count) {
  return std::max(std::min(count, static_cast<int>(std::ceil(job_quota_cores().value_or(count)))), 1);
}

}  // namespace

int64_t reported_cache_bytes(int level) { return topology().cache_bytes.at(level); }

// Windows makes room for the tile registers when a thread first uses them. Wine does not, though the processor says so.
bool enable_amx() {
  constexpr DWORD64 kTileData = DWORD64{1} << 18;
  return processor().has_amx && (GetEnabledXStateFeatures() & kTileData) != 0;
}

int usable_cores() { return within_quota(static_cast<int>(own_cores().size())); }

int usable_threads() { return within_quota(thread_count(own_cores())); }

void place_worker(int number) {
  constexpr DWORD kFirstBuildThatSpansGroups = 20348;
  if (GetActiveProcessorGroupCount() < 2 || windows_version().dwBuildNumber >= kFirstBuildThatSpansGroups) return;
  const std::vector<Core> cores = own_cores();
  if (cores.empty()) return;
  const Affinity place = place_of_thread(cores, number);
  const GROUP_AFFINITY wanted{.Mask = place.mask.value_or(0), .Group = static_cast<WORD>(place.group)};
  SetThreadGroupAffinity(GetCurrentThread(), &wanted, nullptr);
}

void on_fork_in_child(void (* /*handler*/)()) {}

double thread_cpu_seconds() {
  FILETIME unused{};
  FILETIME kernel{};
  FILETIME user{};
  GetThreadTimes(GetCurrentThread(), &unused, &unused, &kernel, &user);
  return seconds_of(ticks_of(kernel) + ticks_of(user));
}

void sleep_seconds(double seconds) {
  const Handle timer(CreateWaitableTimerExW(nullptr, nullptr, CREATE_WAITABLE_TIMER_HIGH_RESOLUTION, TIMER_ALL_ACCESS));
  const LARGE_INTEGER from_now{.QuadPart = -std::llround(seconds * kTicksPerSecond)};
  if (timer && SetWaitableTimer(timer.get(), &from_now, 0, nullptr, nullptr, FALSE) != 0) {
    WaitForSingleObject(timer.get(), INFINITE);
  } else {
    Sleep(static_cast<DWORD>(std::ceil(seconds * 1e3)));
  }
}

}  // namespace keel::os
