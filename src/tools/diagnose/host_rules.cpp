// The rules of machine_rules.h that concern the host.
#include <algorithm>
#include <cmath>

#include "base/format.h"
#include "tools/diagnose/machine_rules.h"
#include "tools/diagnose/wording.h"

namespace keelrt::diagnose {
namespace {

using keel::formatted;
using keel::os::Storage;

// The kernel counts time in hundredths of a second, so a shorter stretch says little.
constexpr double kLeastSeconds = 0.3;

struct Job {
  const Machine& machine;
  bool uses_gpu;
  HostSummary load;
  double gpu_idle_share;  // 1 without a GPU

  [[nodiscard]] bool is_throttled() const { return load.throttled_share >= 0.1; }
  // A late thread costs nothing while the GPU still has work.
  [[nodiscard]] double cost_of(double delayed_share) const { return std::min(delayed_share, gpu_idle_share); }
};

Severity by_cost(double lost_share) { return lost_share >= 0.1 ? Severity::Slow : Severity::Note; }

bool is_set(const Machine& machine, const char* variable) {
  const auto found = machine.environment.find(variable);
  return found != machine.environment.end() && found->second == "1";
}

std::optional<Finding> quota(const Job& job) {
  const keel::os::Host& host = job.machine.host;
  const double cores = host.quota_cores.value_or(job.load.job_cores);
  const std::string fix = formatted(
      "Keep threads and data-loader workers to {:.0f} in all (--threads, OMP_NUM_THREADS, num_workers), or raise the "
      "container's CPU limit.",
      std::max(std::floor(cores), 1.0));
  if (job.is_throttled()) {
    const double stopped = job.load.throttled_seconds / std::max(job.load.seconds, kLeastSeconds);
    const double lost = job.cost_of(stopped / std::max(stopped + job.load.job_cores, 0.01));
    return Finding{"cpu-quota",
                   by_cost(lost),
                   "The container's CPU quota keeps stopping the job.",
                   formatted("The quota is {:.3g} cores, of the {} that programs see. It ran out in {} of its periods.",
                             cores, host.allowed_cpus, percent_text(job.load.throttled_share)),
                   fix,
                   lost};
  }
  if (!host.quota_cores || cores >= host.allowed_cpus) return std::nullopt;
  return Finding{"cpu-quota", Severity::Note, "The container may use fewer CPUs than it shows.",
                 formatted("The quota is {:.3g} cores, of the {} that programs see. KeelRT sizes its threads by the "
                           "quota, but many libraries do not.",
                           cores, host.allowed_cpus),
                 fix};
}

std::optional<Finding> contention(const Job& job) {
  const HostSummary& load = job.load;
  const double wanted = load.queued_cores + load.job_cores;
  if (load.seconds < kLeastSeconds || job.is_throttled() || wanted < 0.5 || load.queued_cores < 0.2 * wanted)
    return std::nullopt;
  const std::string waited = formatted("Its threads waited for a CPU {} of the time that they were ready to run",
                                       percent_text(load.queued_cores / wanted));
  if (load.other_cores >= 0.25 * load.job_cores) {
    const double lost =
        job.cost_of(std::min(load.queued_cores / wanted, load.other_cores / (load.other_cores + load.job_cores)));
    return Finding{"cpu-contention",
                   by_cost(lost),
                   "Other programs are taking the CPUs that the job needs.",
                   formatted("{}, while others kept {:.1f} of the {} CPUs busy.", waited, load.other_cores,
                             job.machine.host.allowed_cpus),
                   formatted("Stop them, or give each program CPUs of its own ({}) and no more threads than that.",
                             job.machine.host.is_windows() ? "start /affinity" : "taskset"),
                   lost};
  }
  if (load.queued_cores < 0.4 * wanted) return std::nullopt;
  return Finding{"too-many-threads", by_cost(job.gpu_idle_share), "The job runs more threads than it has CPUs.",
                 formatted("{}. It had up to {} threads, {:.1f} of them ready at a time, and got {:.1f} CPUs.", waited,
                           load.most_threads, wanted, load.job_cores),
                 "Use one pool of threads, no larger than the number of cores (--threads, OMP_NUM_THREADS, "
                 "num_workers). Pools that spin while they wait take time from each other."};
}

std::optional<Finding> stolen_time(const Job& job) {
  if (job.load.seconds < kLeastSeconds || job.load.job_cores < 0.3 || job.load.stolen_share < 0.15) return std::nullopt;
  const double lost = job.cost_of(job.load.stolen_share);
  return Finding{"cpu-stolen",
                 by_cost(lost),
                 "The hypervisor gives this machine's CPUs to other guests.",
                 formatted("It withheld {} of the time for which they had work.", percent_text(job.load.stolen_share)),
                 "Use an instance with dedicated cores. A burstable one has probably run out of credit.",
                 lost};
}

std::optional<Finding> instruction_set(const Job& job) {
  if (job.uses_gpu || job.machine.has_avx2 || job.machine.cpu_name.starts_with("Arm64")) return std::nullopt;
  return Finding{"no-avx2", Severity::Slow, "The CPU offers no AVX2, so arithmetic runs several times slower.",
                 formatted("The processor is \"{}\".", job.machine.cpu_name),
                 job.machine.host.in_virtual_machine
                     ? "The hypervisor may be hiding it: set the guest's CPU type to \"host\"."
                     : "Use a newer processor, or a GPU."};
}

std::optional<Finding> cpu_layout(const Job& job) {
  const keel::os::Host& host = job.machine.host;
  if (job.uses_gpu) return std::nullopt;
  if (host.memory_nodes > 1) {
    return Finding{"cpu-layout", Severity::Note, "The job's CPUs lie on several memory nodes.",
                   formatted("Its {} CPUs span {} NUMA nodes, and memory on another node is slower.", host.allowed_cpus,
                             host.memory_nodes),
                   formatted("Try one process for each node: {} COMMAND",
                             host.is_windows() ? "start /node 0" : "numactl --cpunodebind=0 --membind=0")};
  }
  if (host.efficiency_cpus == 0 || host.efficiency_cpus == host.allowed_cpus) return std::nullopt;
  return Finding{
      "cpu-layout", Severity::Note, "Some of the job's CPUs are efficiency cores.",
      formatted("{} of its {} CPUs are, and the faster ones may wait for them.", host.efficiency_cpus,
                host.allowed_cpus),
      formatted("Try the others alone: {} COMMAND",
                host.is_windows() ? "start /affinity MASK" : "taskset -c $(cat /sys/devices/cpu_core/cpus)")};
}

std::optional<Finding> wsl(const Job& job) {
  if (!job.uses_gpu || job.machine.host.wsl == 0) return std::nullopt;
  return Finding{"wsl", Severity::Note, "Under WSL each launch of a kernel and each wait costs more than on Linux.",
                 formatted("The kernel is {}, and GPU work passes through Windows.", job.machine.host.kernel_release),
                 "Long kernels lose almost nothing. Use large batches and CUDA graphs, wait once for each batch, and "
                 "turn on hardware-accelerated GPU scheduling in Windows."};
}

std::optional<Finding> windows_mount(const Job& job) {
  const auto place = std::ranges::find_if(job.machine.storage, &Storage::is_windows);
  if (place == job.machine.storage.end()) return std::nullopt;
  return Finding{"windows-mount", Severity::Slow, "Files lie on a Windows drive, which WSL reads many times slower.",
                 formatted("{} is on {} ({}), where opening and reading each file is a request to Windows.",
                           place->path, place->mount_point, place->file_system),
                 "Copy the data and the model into Linux's own file system, such as your home folder."};
}

std::optional<Finding> remote_mount(const Job& job) {
  const auto place = std::ranges::find_if(job.machine.storage, &Storage::is_remote);
  if (place == job.machine.storage.end()) return std::nullopt;
  return Finding{"remote-mount", Severity::Note, "Files lie on a network file system.",
                 formatted("{} is on {} ({}).", place->path, place->mount_point, place->file_system),
                 "If the job waits for its input, copy the data to a local disk."};
}

std::optional<Finding> launch_blocking(const Job& job) {
  if (!job.uses_gpu || !is_set(job.machine, "CUDA_LAUNCH_BLOCKING")) return std::nullopt;
  return Finding{"launch-blocking", Severity::Slow, "The host waits for each kernel before it launches the next.",
                 "CUDA_LAUNCH_BLOCKING is 1.", "Unset it; it is meant for debugging."};
}

std::optional<Finding> jit_settings(const Job& job) {
  if (!job.uses_gpu) return std::nullopt;
  const std::string not_kept = why_jit_is_not_kept(job.machine);
  if (is_set(job.machine, "CUDA_FORCE_PTX_JIT")) {
    return Finding{"ptx-jit", Severity::Slow, "The driver ignores all native GPU code, and compiles PTX at start-up.",
                   "CUDA_FORCE_PTX_JIT is 1." + (not_kept.empty() ? "" : " " + not_kept), "Unset it."};
  }
  if (not_kept.empty()) return std::nullopt;
  return Finding{"jit-cache", Severity::Note, "Whatever the driver compiles from PTX, it compiles again at each start.",
                 not_kept, "Unset CUDA_CACHE_DISABLE, and point CUDA_CACHE_PATH at a writable folder that lasts."};
}

double gpu_idle_share(std::span<const Sample> samples) {
  double idle = 1;
  if (samples.empty()) return idle;
  for (const GpuSample& gpu : samples.front().gpus)
    idle = std::min(idle, 1 - summarise_gpu(samples, gpu.index).busy_share.value_or(0));
  return idle;
}

}  // namespace

std::string why_jit_is_not_kept(const Machine& machine) {
  if (is_set(machine, "CUDA_CACHE_DISABLE")) return "CUDA_CACHE_DISABLE is 1.";
  if (machine.jit_cache_is_writable) return {};
  const auto path = machine.environment.find("CUDA_CACHE_PATH");
  const char* usual = machine.host.is_windows() ? R"(%APPDATA%\NVIDIA\ComputeCache)" : "~/.nv/ComputeCache";
  return formatted("Its cache, {}, cannot be written.", path == machine.environment.end() ? usual : path->second);
}

std::vector<Finding> host_findings(const Machine& machine, bool uses_gpu, std::span<const Sample> under_load) {
  const Job job{machine, uses_gpu, summarise_host(under_load), uses_gpu ? gpu_idle_share(under_load) : 1};
  std::vector<Finding> findings;
  for (const auto rule : {quota, contention, stolen_time, instruction_set, cpu_layout, wsl, windows_mount, remote_mount,
                          launch_blocking, jit_settings}) {
    if (std::optional<Finding> finding = rule(job)) findings.push_back(std::move(*finding));
  }
  return findings;
}

std::vector<Finding> machine_findings(const Machine& machine, const GpuFacts* gpu, std::span<const Sample> under_load) {
  std::vector<Finding> findings = host_findings(machine, gpu != nullptr, under_load);
  if (gpu != nullptr) std::ranges::move(gpu_findings(machine, *gpu, under_load), std::back_inserter(findings));
  rank(findings);
  return findings;
}

}  // namespace keelrt::diagnose
