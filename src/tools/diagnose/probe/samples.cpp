#include "tools/diagnose/probe/samples.h"

#include <algorithm>

#include "tools/diagnose/json_fields.h"

namespace keel::os {

KEEL_JSON(HostCounters, busy_seconds, idle_seconds, stolen_seconds, quota_periods, throttled_periods, throttled_seconds)

}  // namespace keel::os

namespace keelrt::diagnose {
namespace {

// Sums up the readings that exist, and skips those that are missing.
class Tally {
 public:
  template <class T>
  void add(const std::optional<T>& reading) {
    if (!reading) return;
    const auto value = static_cast<double>(*reading);
    sum_ += value;
    ++count_;
    most_ = std::max(most_.value_or(value), value);
  }

  [[nodiscard]] std::optional<double> mean(double scale = 1) const {
    return count_ == 0 ? std::nullopt : std::optional(scale * sum_ / count_);
  }
  [[nodiscard]] std::optional<double> most() const { return most_; }

 private:
  double sum_ = 0;
  int count_ = 0;
  std::optional<double> most_;
};

double ratio(double part, double whole) { return whole > 0 ? std::max(part, 0.0) / whole : 0; }

}  // namespace

KEEL_JSON(GpuSample, index, busy_percent, memory_busy_percent, watts, sm_mhz, memory_mhz, celsius, performance_state,
          clock_reasons, pcie_generation, pcie_width, used_memory_bytes, process_count)
KEEL_JSON(JobSample, running_seconds, launching_seconds, helping_seconds, queued_seconds, storage_bytes, own_read_bytes,
          threads, processes, gpu_processes, waits_for_storage)
KEEL_JSON(Sample, seconds, gpus, host, job)
KEEL_JSON(GpuSummary, busy_share, memory_busy_share, watts, sm_mhz, memory_mhz, most_celsius, most_pcie_generation,
          most_pcie_width, most_used_memory_bytes, power_capped_share, overheated_share, clock_set_share)
KEEL_JSON(HostSummary, seconds, job_cores, launching_cores, helping_cores, queued_cores, other_cores, stolen_share,
          throttled_share, throttled_seconds, storage_wait_share, storage_bytes_per_second, own_read_bytes_per_second,
          most_threads)

const GpuSample* Sample::gpu(int index) const {
  const auto found = std::ranges::find(gpus, index, &GpuSample::index);
  return found == gpus.end() ? nullptr : &*found;
}

GpuSummary summarise_gpu(std::span<const Sample> samples, int index) {
  Tally busy, memory_busy, watts, sm, memory, celsius, generation, width, used, capped, hot, set;
  for (const Sample& sample : samples) {
    const GpuSample* gpu = sample.gpu(index);
    if (gpu == nullptr) continue;
    busy.add(gpu->busy_percent);
    memory_busy.add(gpu->memory_busy_percent);
    watts.add(gpu->watts);
    sm.add(gpu->sm_mhz);
    memory.add(gpu->memory_mhz);
    celsius.add(gpu->celsius);
    generation.add(gpu->pcie_generation);
    width.add(gpu->pcie_width);
    used.add(gpu->used_memory_bytes);
    if (!gpu->clock_reasons) continue;
    const auto has = [&](uint64_t reasons) { return (*gpu->clock_reasons & reasons) != 0; };
    capped.add(std::optional(has(kClockPowerCap)));
    hot.add(std::optional(has(kClockHeat) || (has(kClockHardware) && !has(kClockPowerCap))));
    set.add(std::optional(has(kClockSetByUser)));
  }
  return {.busy_share = busy.mean(0.01),
          .memory_busy_share = memory_busy.mean(0.01),
          .watts = watts.mean(),
          .sm_mhz = sm.mean(),
          .memory_mhz = memory.mean(),
          .most_celsius = celsius.most(),
          .most_pcie_generation = generation.most(),
          .most_pcie_width = width.most(),
          .most_used_memory_bytes = used.most(),
          .power_capped_share = capped.mean().value_or(0),
          .overheated_share = hot.mean().value_or(0),
          .clock_set_share = set.mean().value_or(0)};
}

HostSummary summarise_host(std::span<const Sample> samples) {
  if (samples.size() < 2) return {};
  const Sample& first = samples.front();
  const Sample& last = samples.back();
  const auto job = [&](auto member) {
    return static_cast<double>(last.job.*member) - static_cast<double>(first.job.*member);
  };
  const auto host = [&](auto member) {
    return static_cast<double>(last.host.*member) - static_cast<double>(first.host.*member);
  };
  using keel::os::HostCounters;
  const double seconds = last.seconds - first.seconds;
  const double busy = host(&HostCounters::busy_seconds);
  const double stolen = host(&HostCounters::stolen_seconds);
  const auto waits = std::ranges::count_if(samples, [](const Sample& sample) { return sample.job.waits_for_storage; });
  HostSummary summary{
      .seconds = seconds,
      .job_cores = ratio(job(&JobSample::running_seconds), seconds),
      .launching_cores = ratio(job(&JobSample::launching_seconds), seconds),
      .helping_cores = ratio(job(&JobSample::helping_seconds), seconds),
      .queued_cores = ratio(job(&JobSample::queued_seconds), seconds),
      .other_cores = ratio(busy - job(&JobSample::running_seconds), seconds),
      .stolen_share = ratio(stolen, busy + stolen),
      .throttled_share = ratio(host(&HostCounters::throttled_periods), host(&HostCounters::quota_periods)),
      .throttled_seconds = host(&HostCounters::throttled_seconds),
      .storage_wait_share = ratio(static_cast<double>(waits), static_cast<double>(samples.size())),
      .storage_bytes_per_second = ratio(job(&JobSample::storage_bytes), seconds),
      .own_read_bytes_per_second = ratio(job(&JobSample::own_read_bytes), seconds)};
  for (const Sample& sample : samples) summary.most_threads = std::max(summary.most_threads, sample.job.threads);
  return summary;
}

}  // namespace keelrt::diagnose
