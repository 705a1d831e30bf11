// What the machine did while a job ran, as plain data, and the figures that rules take from it.
#pragma once

#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <span>
#include <vector>

#include "os/host.h"

namespace keelrt::diagnose {

// NVML's reasons for a low clock.
constexpr uint64_t kClockIdle = 0x1;
constexpr uint64_t kClockSetByUser = 0x2;
constexpr uint64_t kClockPowerCap = 0x4 | 0x80;
constexpr uint64_t kClockHeat = 0x20 | 0x40;
constexpr uint64_t kClockHardware = 0x8;  // heat or power; the bits above say which, on cards that have them

struct GpuSample {
  int index = 0;                           // as GpuFacts::index
  std::optional<int> busy_percent;         // of the time, in which at least one kernel ran
  std::optional<int> memory_busy_percent;  // of the time, in which the memory was read or written
  std::optional<double> watts;
  std::optional<int> sm_mhz;
  std::optional<int> memory_mhz;
  std::optional<int> celsius;
  std::optional<int> performance_state;  // 0 is the fastest
  std::optional<uint64_t> clock_reasons;
  std::optional<int> pcie_generation;
  std::optional<int> pcie_width;
  std::optional<int64_t> used_memory_bytes;
  std::optional<int> process_count;
};

// The job is a process and its descendants. The times and the bytes are totals since the first sample.
struct JobSample {
  double running_seconds = 0;
  double launching_seconds = 0;  // for which the threads that launch kernels ran, or were ready to
  double helping_seconds = 0;    // of the running time, that in processes that do not use the GPU
  double queued_seconds = 0;     // ready to run, but without a CPU
  int64_t storage_bytes = 0;
  int64_t own_read_bytes = 0;  // by the processes that use the GPU
  int threads = 0;
  int processes = 0;
  int gpu_processes = 0;  // those with a CUDA context
  bool waits_for_storage = false;
};

struct Sample {
  double seconds = 0;  // since the sampler started
  std::vector<GpuSample> gpus;
  keel::os::HostCounters host;
  JobSample job;

  // Null if that one was not sampled.
  [[nodiscard]] const GpuSample* gpu(int index) const;
};

using Samples = std::vector<Sample>;

// Means over a stretch of samples, unless a name says otherwise. A share is from 0 to 1.
struct GpuSummary {
  std::optional<double> busy_share;
  std::optional<double> memory_busy_share;
  std::optional<double> watts;
  std::optional<double> sm_mhz;
  std::optional<double> memory_mhz;
  std::optional<double> most_celsius;
  std::optional<double> most_pcie_generation;
  std::optional<double> most_pcie_width;
  std::optional<double> most_used_memory_bytes;
  double power_capped_share = 0;
  double overheated_share = 0;
  double clock_set_share = 0;
};

struct HostSummary {
  double seconds = 0;
  double job_cores = 0;  // the CPUs that it kept busy
  double launching_cores = 0;
  double helping_cores = 0;
  double queued_cores = 0;     // its threads that were waiting for a CPU
  double other_cores = 0;      // that other programs kept busy, among those that the job may use
  double stolen_share = 0;     // of the time for which the CPUs had work
  double throttled_share = 0;  // of the quota's periods
  double throttled_seconds = 0;
  double storage_wait_share = 0;
  double storage_bytes_per_second = 0;
  double own_read_bytes_per_second = 0;
  int most_threads = 0;
};

GpuSummary summarise_gpu(std::span<const Sample> samples, int index);
HostSummary summarise_host(std::span<const Sample> samples);

void to_json(nlohmann::ordered_json& json, const Sample& sample);
void from_json(const nlohmann::ordered_json& json, Sample& sample);
void to_json(nlohmann::ordered_json& json, const GpuSummary& summary);
void from_json(const nlohmann::ordered_json& json, GpuSummary& summary);
void to_json(nlohmann::ordered_json& json, const HostSummary& summary);
void from_json(const nlohmann::ordered_json& json, HostSummary& summary);

}  // namespace keelrt::diagnose
