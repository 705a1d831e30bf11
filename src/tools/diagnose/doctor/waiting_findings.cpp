// Turns the waits that waiting.cpp measures into findings for the user.
#include <algorithm>

#include "base/format.h"
#include "tools/diagnose/doctor/waiting.h"
#include "tools/diagnose/wording.h"

namespace keelrt::diagnose {
namespace {

using keel::formatted;
using Span = std::span<const Sample>;

std::string busy_text(const GpuSummary& load) {
  return load.busy_share ? formatted("Kernels ran {} of the time. ", percent_text(*load.busy_share)) : "";
}

Finding slow_storage(const HostSummary& host, const GpuSummary& load, double lost) {
  return {"slow-storage",
          Severity::Slow,
          "The program waits for storage.",
          formatted("{}A thread was waiting for a disk in {} of the samples, and {} came from it.", busy_text(load),
                    percent_text(host.storage_wait_share), amount_text(host.storage_bytes_per_second, "B/s")),
          "Move the data to a local SSD, pack small files into large ones, or read with more workers.",
          lost};
}

Finding input_bound(const HostSummary& host, const GpuSummary& load, int gpu_processes, double lost) {
  const double launching = std::min(host.launching_cores / gpu_processes, 1.0);
  Finding finding{
      .cause = "input-bound", .title = "The GPU stands idle while its input is prepared.", .lost_share = lost};
  if (host.own_read_bytes_per_second >= kLoadingBytesPerSecond) {
    finding.evidence = formatted("{}The process that launches them read {} itself.", busy_text(load),
                                 amount_text(host.own_read_bytes_per_second, "B/s"));
    finding.fix = "Load and decode in other processes, ahead of the GPU (in PyTorch, num_workers and pin_memory).";
    return finding;
  }
  finding.evidence = formatted(
      "{}The threads that launch them slept for {} of it, and other processes of the program "
      "kept {:.1f} CPUs busy.",
      busy_text(load), percent_text(1 - launching), host.helping_cores);
  finding.fix = host.job_cores >= kBusyCores / 2
                    ? "Add workers (in PyTorch, num_workers), resize the data once beforehand, or move decoding and "
                      "augmentation to the GPU."
                    : "Nothing was computing, so look for a wait on the network, a pipe, a lock or a timer, and fetch "
                      "ahead of the GPU.";
  return finding;
}

Finding launch_bound(const HostSummary& host, const GpuSummary& load, int gpu_processes, double lost) {
  return {"launch-bound",
          Severity::Slow,
          "The GPU finishes each kernel before the CPU has launched the next.",
          formatted("{}The process that launches them kept {:.1f} CPUs busy, and did not wait for input.",
                    busy_text(load), (host.job_cores - host.helping_cores) / gpu_processes),
          "Use larger batches, CUDA graphs or torch.compile, and fused optimisers; take .item(), .cpu() and other work "
          "on the CPU out of the loop.",
          lost};
}

std::optional<Finding> poor_kernels(const GpuSummary& load, const GpuFacts& gpu) {
  const std::optional<double> power = power_share(load, gpu);
  if (!power || !load.memory_busy_share || *power >= 0.42 || *load.memory_busy_share >= 0.15) return std::nullopt;
  return Finding{
      "poor-kernels", Severity::Slow, "Kernels are always running, but they use little of the GPU.",
      formatted("{}Yet the memory was busy for only {} of it, and the card drew {:.0f} of {:.0f} W. \"100%\" "
                "says only that some kernel is running, however small.",
                busy_text(load), percent_text(*load.memory_busy_share), *load.watts, *gpu.power_limit_watts),
      "Use larger batches and half precision, and libraries that are newer than the card. For an ONNX model, "
      "keelrt explain shows which layers fall short."};
}

}  // namespace

std::vector<Finding> idle_end_findings(Span all, Span working) {
  constexpr double kLongSeconds = 15;
  std::vector<Finding> findings;
  if (working.empty()) return findings;
  const double total = summarise_host(all).seconds;
  for (const bool is_start : {true, false}) {
    const HostSummary host =
        summarise_host(is_start ? Span(all.data(), &working.front() + 1) : Span(&working.back(), &all.back() + 1));
    if (host.seconds < std::max(kLongSeconds, total / 3)) continue;
    const char* fix =
        host.storage_wait_share >= kOftenOnStorage
            ? "It waited for storage: keep the files on a local SSD, in few large pieces."
        : host.job_cores >= kBusyCores
            ? "It computed on the CPU: keep the result of that work for the next run, or overlap it with the GPU's."
            : "It mostly slept: look for a wait on the network, a pipe, a lock or a timer.";
    findings.push_back(
        {is_start ? "slow-start" : "slow-end", Severity::Slow,
         formatted("The GPU stood idle for the {} {}.", is_start ? "first" : "last", duration_text(host.seconds)),
         formatted("Meanwhile the program kept {:.1f} CPUs busy, waited for a disk in {} of the samples, and read {} "
                   "from it.",
                   host.job_cores, percent_text(host.storage_wait_share),
                   amount_text(host.storage_bytes_per_second, "B/s")),
         fix, host.seconds / total});
  }
  return findings;
}

std::vector<Finding> waiting_findings(const Waiting& waiting, Span working, const GpuFacts* gpu) {
  const auto load_in = [&](Span samples) { return gpu != nullptr ? summarise_gpu(samples, gpu->index) : GpuSummary(); };
  const int gpu_processes = gpu_processes_in(working);
  // A lesser wait counts only if it is too long to be the warm-up.
  const auto matters = [&](std::string_view verdict, double share) {
    return waiting.verdict == verdict || (share >= 0.2 && share * summarise_host(working).seconds >= 10);
  };
  std::vector<Finding> findings;
  if (matters("input", waiting.input_share)) {
    const HostSummary host = summarise_host(waiting.input_stretch);
    if (host.storage_wait_share >= kOftenOnStorage) {
      findings.push_back(slow_storage(host, load_in(waiting.input_stretch), waiting.input_share));
    } else if (gpu_processes > 0) {
      findings.push_back(input_bound(host, load_in(waiting.input_stretch), gpu_processes, waiting.input_share));
    }
  }
  if (gpu_processes > 0 && matters("cpu", waiting.cpu_share))
    findings.push_back(launch_bound(summarise_host(waiting.cpu_stretch), load_in(waiting.cpu_stretch), gpu_processes,
                                    waiting.cpu_share));
  if (gpu != nullptr && waiting.verdict == "gpu") {
    if (std::optional<Finding> finding = poor_kernels(load_in(working), *gpu)) findings.push_back(std::move(*finding));
  }
  return findings;
}

}  // namespace keelrt::diagnose
