#include "os/linux/cgroup.h"

#include <sched.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <string>

#include "os/cpu_quota.h"

namespace keel::os {
namespace {

namespace fs = std::filesystem;

template <class Limit>
std::optional<Limit> tightest(const fs::path& membership, const fs::path& mount, const std::string& controller,
                              std::optional<Limit> (*limit_of)(const fs::path& group)) {
  std::optional<Limit> least;
  std::ifstream lines(membership);
  for (std::string line; std::getline(lines, line);) {  // "id:controllers:path"
    const size_t first = line.find(':');
    const size_t second = line.find(':', first + 1);
    if (second == std::string::npos) continue;
    const std::string controllers = line.substr(first + 1, second - first - 1);
    if (!controllers.empty() && ("," + controllers + ",").find("," + controller + ",") == std::string::npos) continue;
    // A container sees its own group at the mount point, whatever the path says, so the walk ends there.
    for (fs::path group = fs::path(line.substr(second + 1)).relative_path();; group = group.parent_path()) {
      const std::optional<Limit> limit = limit_of(mount / controllers / group);
      if (limit && (!least || *limit < *least)) least = limit;
      if (group.empty()) break;
    }
  }
  return least;
}

std::optional<CpuQuota> quota_of(const fs::path& group) {
  int64_t quota = 0;  // stays 0 for version 2's "max"; version 1 writes -1
  int64_t period = 0;
  if (std::ifstream unified(group / "cpu.max"); unified) {
    unified >> quota >> period;
  } else {
    std::ifstream(group / "cpu.cfs_quota_us") >> quota;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return CpuQuota{static_cast<double>(quota) / static_cast<double>(period), group};
}

std::optional<int64_t> memory_of(const fs::path& group) {
  for (const char* name : {"memory.max", "memory.limit_in_bytes"}) {
    if (int64_t bytes = 0; std::ifstream(group / name) >> bytes && bytes > 0) return bytes;
  }
  return std::nullopt;
}

}  // namespace

std::optional<CpuQuota> tightest_cpu_quota(const fs::path& membership, const fs::path& mount) {
  return tightest(membership, mount, "cpu", quota_of);
}

std::optional<int> cgroup_quota(const fs::path& membership, const fs::path& mount) {
  const std::optional<CpuQuota> quota = tightest_cpu_quota(membership, mount);
  if (!quota) return std::nullopt;
  return static_cast<int>(std::min<double>(std::ceil(quota->cores), CPU_SETSIZE));
}

std::optional<int64_t> cgroup_memory(const fs::path& membership, const fs::path& mount) {
  return tightest(membership, mount, "memory", memory_of);
}

}  // namespace keel::os
