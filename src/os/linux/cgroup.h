// The limits that Linux's control groups, version 1 or 2, put on a process. In each function the file `membership`
// lists the process's groups, the hierarchy is mounted at `mount`, and the groups' ancestors count too.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

namespace keel::os {

constexpr const char* kOwnCgroups = "/proc/self/cgroup";
constexpr const char* kCgroupMount = "/sys/fs/cgroup";

// The tightest CPU quota, in cores rounded up.
std::optional<int> cgroup_quota(const std::filesystem::path& membership, const std::filesystem::path& mount);

// The tightest limit on memory, in bytes.
std::optional<int64_t> cgroup_memory(const std::filesystem::path& membership, const std::filesystem::path& mount);

}  // namespace keel::os
