#include "os/windows/topology.h"

#include <bit>

#include "os/windows/system.h"

namespace keel::os {
namespace {

Topology read_topology() {
  DWORD bytes = 0;
  GetLogicalProcessorInformationEx(RelationAll, nullptr, &bytes);
  std::vector<std::byte> records(bytes);
  const auto record_at = [&](size_t offset) {
    return reinterpret_cast<SYSTEM_LOGICAL_PROCESSOR_INFORMATION_EX*>(records.data() + offset);
  };
  if (GetLogicalProcessorInformationEx(RelationAll, record_at(0), &bytes) == 0) return {};
  Topology found;
  for (size_t offset = 0; offset < bytes; offset += record_at(offset)->Size) {
    const SYSTEM_LOGICAL_PROCESSOR_INFORMATION_EX& record = *record_at(offset);
    if (record.Relationship == RelationProcessorCore) {
      const GROUP_AFFINITY& place = record.Processor.GroupMask[0];
      found.cores.push_back({place.Group, place.Mask, record.Processor.EfficiencyClass});
    } else if (record.Relationship == RelationNumaNode) {
      found.memory_nodes.push_back({record.NumaNode.GroupMask.Group, record.NumaNode.GroupMask.Mask});
    } else if (record.Relationship == RelationCache && record.Cache.Type != CacheInstruction &&
               record.Cache.Level < found.cache_bytes.size() && found.cache_bytes[record.Cache.Level] == 0) {
      found.cache_bytes[record.Cache.Level] = record.Cache.CacheSize;
    }
  }
  return found;
}

}  // namespace

const Topology& topology() {
  // Never destroyed, since a worker may start while the process exits.
  static const auto* const found = new Topology(read_topology());
  return *found;
}

Affinity own_affinity() {
  GROUP_AFFINITY thread{};
  GetThreadGroupAffinity(GetCurrentThread(), &thread);
  // Both masks are 0 once the process has threads in several groups.
  DWORD_PTR allowed = 0;
  DWORD_PTR all = 0;
  GetProcessAffinityMask(GetCurrentProcess(), &allowed, &all);
  return {thread.Group, allowed == all ? std::nullopt : std::optional<uint64_t>(allowed)};
}

std::optional<double> job_quota_cores() {
  JOBOBJECT_CPU_RATE_CONTROL_INFORMATION rate{};
  constexpr DWORD kCapped = JOB_OBJECT_CPU_RATE_CONTROL_ENABLE | JOB_OBJECT_CPU_RATE_CONTROL_HARD_CAP;
  if (QueryInformationJobObject(nullptr, JobObjectCpuRateControlInformation, &rate, sizeof(rate), nullptr) == 0 ||
      (rate.ControlFlags & kCapped) != kCapped)
    return std::nullopt;
  constexpr double kWholeMachine = 10'000;
  return rate.CpuRate * thread_count(topology().cores) / kWholeMachine;
}

int thread_count(const std::vector<Core>& cores) {
  int count = 0;
  for (const Core& core : cores) count += std::popcount(core.threads);
  return count;
}

}  // namespace keel::os
