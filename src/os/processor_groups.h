// Windows divides more than 64 hardware threads into groups. Before Windows 11 and Server 2022 a thread runs in one
// group only, which is that of its process unless it is moved. This decides where, and calls nothing of the system.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <vector>

namespace keel::os {

struct Core {
  int group = 0;
  uint64_t threads = 0;      // a mask within the group
  int efficiency_class = 0;  // the fastest cores have the highest
};

struct Affinity {
  int group = 0;
  std::optional<uint64_t> mask;  // if the process is confined to a part of that group
};

// What is left of the machine's cores, those of the process's own group first.
inline std::vector<Core> allowed_cores(std::vector<Core> cores, const Affinity& affinity) {
  const auto is_at_home = [&](const Core& core) { return core.group == affinity.group; };
  if (affinity.mask) {
    for (Core& core : cores) core.threads &= is_at_home(core) ? *affinity.mask : 0;
    std::erase_if(cores, [](const Core& core) { return core.threads == 0; });
  }
  std::ranges::stable_partition(cores, is_at_home);
  return cores;
}

// Thread 0 is the caller's. A group is full before the next is begun, so a small team shares its caches and its memory.
inline Affinity place_of_thread(const std::vector<Core>& allowed, int number) {
  const int group = allowed.at(number % allowed.size()).group;
  uint64_t mask = 0;
  for (const Core& core : allowed) mask |= core.group == group ? core.threads : 0;
  return {group, mask};
}

}  // namespace keel::os
