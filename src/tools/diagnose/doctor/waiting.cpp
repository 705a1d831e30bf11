#include "tools/diagnose/doctor/waiting.h"

#include <algorithm>
#include <array>
#include <utility>

namespace keelrt::diagnose {
namespace {

using Span = std::span<const Sample>;

// NVML's figures are means over as much as a second.
constexpr double kWindowSeconds = 0.5;
constexpr double kLeastSeconds = 1;
constexpr double kFullyBusy = 0.8;

enum class Wait : std::uint8_t { Gpu, Cpu, Input, Unknown };

struct Window {
  Wait wait = Wait::Unknown;
  double busy = 0;
};

Wait idle_cause(const HostSummary& host, int gpu_processes, double idle) {
  const double asleep = 1 - (host.launching_cores / gpu_processes);
  if (asleep < idle / 2) return host.own_read_bytes_per_second >= kLoadingBytesPerSecond ? Wait::Input : Wait::Cpu;
  if (host.helping_cores >= kBusyCores / 2 || host.storage_wait_share >= kOftenOnStorage ||
      host.own_read_bytes_per_second >= kLoadingBytesPerSecond) {
    return Wait::Input;
  }
  // Outside PyTorch any thread may be the one that launches.
  return (host.job_cores - host.helping_cores) / gpu_processes >= std::max(kBusyCores, idle) ? Wait::Cpu : Wait::Input;
}

Window judge_window(Span samples, const GpuFacts* gpu) {
  const HostSummary host = summarise_host(samples);
  const int gpu_processes = gpu_processes_in(samples);
  if (gpu_processes == 0) return {host.job_cores + host.queued_cores >= kBusyCores ? Wait::Cpu : Wait::Input};
  const GpuSummary load = gpu != nullptr ? summarise_gpu(samples.subspan(1), gpu->index) : GpuSummary();
  if (load.busy_share) {
    const double busy = *load.busy_share;
    return {busy >= kFullyBusy ? Wait::Gpu : idle_cause(host, gpu_processes, 1 - busy), busy};
  }
  if (gpu != nullptr && power_share(load, *gpu).value_or(0) >= 0.6) return {Wait::Gpu, 1};
  // A thread that waits for the GPU spins, and so looks like one at work.
  return {idle_cause(host, gpu_processes, 1) == Wait::Input ? Wait::Input : Wait::Unknown};
}

int busy_percent(const Sample& sample, const GpuFacts* gpu) {
  const GpuSample* reading = gpu != nullptr && has_context(sample) ? sample.gpu(gpu->index) : nullptr;
  return reading != nullptr ? reading->busy_percent.value_or(0) : 0;
}

// A program touches the GPU early, to place its weights, and may then import or compile for a long time. Such a pause
// comes before nearly all of the GPU's work, and is far longer than any later one.
Span without_start_up(Span samples, const GpuFacts* gpu) {
  double all_work = 0;
  for (const Sample& sample : samples) all_work += busy_percent(sample, gpu);
  std::vector<std::pair<size_t, double>> early;  // the sample that ends each pause, and its length
  double longest_later = 0;
  double work = 0;
  for (size_t previous = 0, index = 0; index < samples.size(); ++index) {
    const int busy = busy_percent(samples[index], gpu);
    if (busy == 0) continue;
    const double pause = samples[index].seconds - samples[std::exchange(previous, index)].seconds;
    if (work <= 0.1 * all_work) {
      early.emplace_back(index, pause);
    } else {
      longest_later = std::max(longest_later, pause);
    }
    work += busy;
  }
  size_t start = 0;
  for (const auto& [end, pause] : early) start = pause > std::max(kLeastSeconds, 2 * longest_later) ? end : start;
  return samples.subspan(start);
}

}  // namespace

int gpu_processes_in(Span samples) {
  int most = 0;
  for (const Sample& sample : samples) most = std::max(most, sample.job.gpu_processes);
  return most;
}

std::optional<double> power_share(const GpuSummary& load, const GpuFacts& gpu) {
  if (!load.watts || gpu.power_limit_watts.value_or(0) <= 0) return std::nullopt;
  return *load.watts / *gpu.power_limit_watts;
}

bool has_context(const Sample& sample) { return sample.job.gpu_processes > 0; }

const GpuFacts* woken_gpu(const Machine& machine, Span samples) {
  constexpr double kLeastContextBytes = 50e6;
  const GpuFacts* best = nullptr;
  double best_busy = -1;
  for (const GpuFacts& gpu : machine.gpus) {
    const GpuSummary load = summarise_gpu(samples, gpu.index);
    const double taken =
        load.most_used_memory_bytes.value_or(0) - static_cast<double>(gpu.used_memory_bytes.value_or(0));
    // Another job's card fills and empties too, so what it was doing before does not count.
    const double busy = std::max(load.busy_share.value_or(0) - (gpu.busy_percent.value_or(0) / 100.0), 0.0);
    if (taken < kLeastContextBytes || busy <= best_busy) continue;
    best = &gpu;
    best_busy = busy;
  }
  return best;
}

Span working_span(Span samples, const GpuFacts* gpu) {
  const auto between = [&](const auto& is_wanted) {
    const auto first = std::ranges::find_if(samples, is_wanted);
    return first == samples.end() ? Span()
                                  : Span(first, std::find_if(samples.rbegin(), samples.rend(), is_wanted).base());
  };
  const Span with_kernels =
      without_start_up(between([&](const Sample& sample) { return busy_percent(sample, gpu) > 0; }), gpu);
  if (summarise_host(with_kernels).seconds >= kLeastSeconds) return with_kernels;
  const Span with_context = between(has_context);
  return with_context.empty() ? samples : with_context;
}

Waiting judge_waiting(Span working, const GpuFacts* gpu) {
  const double total = summarise_host(working).seconds;
  if (total < kLeastSeconds) return {};
  Waiting waiting;
  std::array<double, 4> votes{};
  std::array<Span, 4> longest{};
  size_t stretch_start = 0;
  Wait previous = Wait::Unknown;
  for (size_t first = 0, last = 1; last < working.size(); ++last) {
    const double seconds = working[last].seconds - working[first].seconds;
    if (seconds < kWindowSeconds && last + 1 < working.size()) continue;
    const Window window = judge_window(working.subspan(first, last + 1 - first), gpu);
    const double share = seconds / total;
    votes[static_cast<size_t>(window.wait)] += share;
    if (std::exchange(previous, window.wait) != window.wait) stretch_start = first;
    Span& best = longest[static_cast<size_t>(window.wait)];
    if (last + 1 - stretch_start > best.size()) best = working.subspan(stretch_start, last + 1 - stretch_start);
    waiting.gpu_share += share * window.busy;
    if (window.wait == Wait::Cpu) waiting.cpu_share += share * (1 - window.busy);
    if (window.wait == Wait::Input) waiting.input_share += share * (1 - window.busy);
    first = last;
  }
  waiting.cpu_stretch = longest[static_cast<size_t>(Wait::Cpu)];
  waiting.input_stretch = longest[static_cast<size_t>(Wait::Input)];
  waiting.verdict = std::array{"gpu", "cpu", "input", "unknown"}[std::ranges::max_element(votes) - votes.begin()];
  return waiting;
}

}  // namespace keelrt::diagnose
