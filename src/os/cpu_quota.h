// The CPU quota of linux/cgroup.h in detail, for diagnostics.
#pragma once

#include <filesystem>
#include <optional>

namespace keel::os {

struct CpuQuota {
  double cores = 0;
  std::filesystem::path group;  // the folder that sets it

  bool operator<(const CpuQuota& other) const { return cores < other.cores; }
};

std::optional<CpuQuota> tightest_cpu_quota(const std::filesystem::path& membership, const std::filesystem::path& mount);

}  // namespace keel::os
