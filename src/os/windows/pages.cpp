#include <utility>

#include "os/pages.h"
#include "os/windows/system.h"

// clang-format off: it needs windows.h
#include <psapi.h>
// clang-format on

namespace keel::os {

// Windows grants only memory that it has, so these limits serve to name the cause. The paging file may yet grow.
SystemLimit find_system_limit() {
  SystemLimit limit;
  if (MEMORYSTATUSEX status{.dwLength = sizeof(status)}; GlobalMemoryStatusEx(&status) != 0)
    limit.bytes = static_cast<int64_t>(status.ullTotalPageFile);
  JOBOBJECT_EXTENDED_LIMIT_INFORMATION job{};
  QueryInformationJobObject(nullptr, JobObjectExtendedLimitInformation, &job, sizeof(job), nullptr);
  const auto tighten = [&](DWORD flag, size_t bytes) {
    if ((job.BasicLimitInformation.LimitFlags & flag) != 0 && std::cmp_less(bytes, limit.bytes))
      limit = {static_cast<int64_t>(bytes), "its container or job allows"};
  };
  tighten(JOB_OBJECT_LIMIT_JOB_MEMORY, job.JobMemoryLimit);
  tighten(JOB_OBJECT_LIMIT_PROCESS_MEMORY, job.ProcessMemoryLimit);
  return limit;
}

std::optional<int64_t> address_limit() { return std::nullopt; }

Usage usage_now() {
  PROCESS_MEMORY_COUNTERS counters{};
  GetProcessMemoryInfo(GetCurrentProcess(), &counters, sizeof(counters));
  return {.resident = static_cast<int64_t>(counters.PagefileUsage)};
}

// Large pages need a privilege that users lack.
void* map_pages(int64_t bytes) { return VirtualAlloc(nullptr, bytes, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE); }

void unmap_pages(void* block, int64_t /*bytes*/) { VirtualFree(block, 0, MEM_RELEASE); }

}  // namespace keel::os
