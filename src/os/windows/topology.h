// The machine's processors, and the share of them that this process may use.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "os/processor_groups.h"

namespace keel::os {

struct Topology {
  std::vector<Core> cores;
  std::vector<Core> memory_nodes;
  std::array<int64_t, 3> cache_bytes{};  // for data, by level
};

const Topology& topology();
Affinity own_affinity();
// The hard cap of the process's job, as a container has one.
std::optional<double> job_quota_cores();

int thread_count(const std::vector<Core>& cores);

}  // namespace keel::os
