#include "tools/diagnose/probe/nvml.h"

#include <array>
#include <thread>
#include <utility>

#include "os/library.h"
#include "os/platform.h"
#include "os/processes.h"

namespace keelrt::diagnose {
namespace {

namespace os = keel::os;

// The few types and numbers of nvml.h that are used, so that a build without the CUDA toolkit has diagnostics too.
using Handle = void*;
struct Memory {
  uint64_t total, free, used;
};
struct Utilisation {
  unsigned gpu, memory;
};
struct ProcessInfo {
  unsigned id;
  uint64_t memory_bytes;
  unsigned gpu_instance, compute_instance;
};
constexpr int kSmClock = 1;
constexpr int kMemoryClock = 2;
constexpr int kDieSensor = 0;
constexpr int kSlowdownThreshold = 1;
constexpr int kUnknownPerformanceState = 32;
constexpr uint64_t kNotAvailable = ~uint64_t{0};

class Nvml {
 public:
  Nvml() : library_(os::kNvmlLibrary), failure_(library_.failure()) {
    if (!library_.is_open() && !os::kIsWindows) library_ = os::Library("/usr/lib/wsl/lib/libnvidia-ml.so.1");
    if (!library_.is_open()) return;
    const auto start = reinterpret_cast<int (*)()>(library_.find("nvmlInit_v2"));
    const auto describe = reinterpret_cast<const char* (*)(int)>(library_.find("nvmlErrorString"));
    const int error = start != nullptr ? start() : -1;
    failure_ = error == 0 ? "" : describe != nullptr ? describe(error) : "NVML does not start";
  }

  [[nodiscard]] const std::string& failure() const { return failure_; }

  template <class... Arguments>
  bool call(const char* name, Arguments... arguments) const {
    const auto function = reinterpret_cast<int (*)(Arguments...)>(library_.find(name));
    return failure_.empty() && function != nullptr && function(arguments...) == 0;
  }

 private:
  os::Library library_;
  std::string failure_;
};

const Nvml& nvml() {
  static const Nvml opened;
  return opened;
}

// The result of a query whose last parameter points to it.
template <class Result = int, class... Arguments>
std::optional<Result> ask(const char* name, Arguments... arguments) {
  Result result{};
  return nvml().call(name, arguments..., &result) ? std::optional(result) : std::nullopt;
}

template <class... Arguments>
std::string ask_text(const char* name, Arguments... arguments) {
  std::array<char, 128> text{};
  return nvml().call(name, arguments..., text.data(), unsigned{text.size() - 1}) ? text.data() : "";
}

std::optional<double> ask_watts(const char* name, Handle gpu) {
  const std::optional<int> milliwatts = ask(name, gpu);
  return milliwatts ? std::optional(*milliwatts / 1000.0) : std::nullopt;
}

std::optional<std::vector<ProcessInfo>> ask_processes(Handle gpu) {
  std::vector<ProcessInfo> processes(256);
  for (const char* name : {"nvmlDeviceGetComputeRunningProcesses_v3", "nvmlDeviceGetComputeRunningProcesses_v2"}) {
    auto count = static_cast<unsigned>(processes.size());
    if (!nvml().call(name, gpu, &count, processes.data())) continue;
    processes.resize(count);
    return processes;
  }
  return std::nullopt;
}

std::optional<int> ask_busy(Handle gpu) {
  const auto use = ask<Utilisation>("nvmlDeviceGetUtilizationRates", gpu);
  return use ? std::optional<int>(use->gpu) : std::nullopt;
}

// The figure looks back up to a second, so a program that has just ended still shows in it.
std::optional<int> settled_busy(Handle gpu, bool has_processes) {
  constexpr int kReadings = 10;
  constexpr int kCounted = 4;
  const std::optional<int> first = ask_busy(gpu);
  if (first.value_or(0) < kIdleBusyPercent) return first;
  int sum = 0;
  for (int reading = 0; reading < kReadings; ++reading) {
    std::this_thread::sleep_for(std::chrono::milliseconds(110));
    const int busy = ask_busy(gpu).value_or(0);
    if (busy == 0 && !has_processes) return 0;
    if (reading >= kReadings - kCounted) sum += busy;
  }
  return sum / kCounted;
}

GpuFacts describe_gpu(int index, Handle gpu) {
  GpuFacts facts{
      .index = index, .name = ask_text("nvmlDeviceGetName", gpu), .uuid = ask_text("nvmlDeviceGetUUID", gpu)};
  if (int major = 0, minor = 0; nvml().call("nvmlDeviceGetCudaComputeCapability", gpu, &major, &minor))
    facts.architecture = (10 * major) + minor;
  if (const auto memory = ask<Memory>("nvmlDeviceGetMemoryInfo", gpu)) {
    facts.memory_bytes = memory->total;
    facts.used_memory_bytes = memory->used;
  }
  facts.power_limit_watts = ask_watts("nvmlDeviceGetEnforcedPowerLimit", gpu);
  facts.default_power_limit_watts = ask_watts("nvmlDeviceGetPowerManagementDefaultLimit", gpu);
  facts.max_sm_mhz = ask("nvmlDeviceGetMaxClockInfo", gpu, kSmClock);
  facts.max_memory_mhz = ask("nvmlDeviceGetMaxClockInfo", gpu, kMemoryClock);
  facts.slowdown_celsius = ask("nvmlDeviceGetTemperatureThreshold", gpu, kSlowdownThreshold);
  facts.max_pcie_generation = ask("nvmlDeviceGetGpuMaxPcieLinkGeneration", gpu);
  if (!facts.max_pcie_generation) facts.max_pcie_generation = ask("nvmlDeviceGetMaxPcieLinkGeneration", gpu);
  facts.max_pcie_width = ask("nvmlDeviceGetMaxPcieLinkWidth", gpu);
  if (int now = 0, pending = 0; nvml().call("nvmlDeviceGetMigMode", gpu, &now, &pending))
    facts.is_partitioned = now != 0;
  if (const auto processes = ask_processes(gpu)) {
    facts.processes.emplace();
    for (const ProcessInfo& process : *processes) {
      GpuProcess& other = facts.processes->emplace_back(process.id, os::process_name(process.id));
      if (process.memory_bytes != kNotAvailable) other.memory_bytes = process.memory_bytes;
    }
  }
  facts.busy_percent = settled_busy(gpu, facts.processes && !facts.processes->empty());
  return facts;
}

std::optional<Handle> handle_of(int index) { return ask<Handle>("nvmlDeviceGetHandleByIndex_v2", index); }

}  // namespace

void describe_gpus(Machine& machine) {
  machine.nvml_failure = nvml().failure();
  machine.driver_version = ask_text("nvmlSystemGetDriverVersion");
  machine.cuda_version = ask("nvmlSystemGetCudaDriverVersion");
  // Each busy card takes a second, so they are asked side by side.
  std::vector<std::optional<GpuFacts>> gpus(ask("nvmlDeviceGetCount_v2").value_or(0));
  std::vector<std::jthread> threads;
  for (int index = 0; std::cmp_less(index, gpus.size()); ++index) {
    if (const std::optional<Handle> gpu = handle_of(index))
      threads.emplace_back([&gpus, index, gpu] { gpus[index] = describe_gpu(index, *gpu); });
  }
  threads.clear();
  for (const std::optional<GpuFacts>& gpu : gpus) {
    if (gpu) machine.gpus.push_back(*gpu);
  }
}

std::optional<int> index_at_address(const char* address) {
  const std::optional<Handle> gpu = ask<Handle>("nvmlDeviceGetHandleByPciBusId_v2", address);
  return gpu ? ask("nvmlDeviceGetIndex", *gpu) : std::nullopt;
}

GpuSample sample_gpu(int index, bool full) {
  GpuSample sample{.index = index};
  const std::optional<Handle> handle = handle_of(index);
  if (!handle) return sample;
  Handle gpu = *handle;
  if (const auto use = ask<Utilisation>("nvmlDeviceGetUtilizationRates", gpu)) {
    sample.busy_percent = use->gpu;
    sample.memory_busy_percent = use->memory;
  }
  sample.watts = ask_watts("nvmlDeviceGetPowerUsage", gpu);
  sample.sm_mhz = ask("nvmlDeviceGetClockInfo", gpu, kSmClock);
  sample.memory_mhz = ask("nvmlDeviceGetClockInfo", gpu, kMemoryClock);
  sample.celsius = ask("nvmlDeviceGetTemperature", gpu, kDieSensor);
  sample.performance_state = ask("nvmlDeviceGetPerformanceState", gpu);
  if (sample.performance_state == kUnknownPerformanceState) sample.performance_state.reset();
  sample.clock_reasons = ask<uint64_t>("nvmlDeviceGetCurrentClocksEventReasons", gpu);
  if (!sample.clock_reasons) sample.clock_reasons = ask<uint64_t>("nvmlDeviceGetCurrentClocksThrottleReasons", gpu);
  if (!full) return sample;
  sample.pcie_generation = ask("nvmlDeviceGetCurrPcieLinkGeneration", gpu);
  sample.pcie_width = ask("nvmlDeviceGetCurrPcieLinkWidth", gpu);
  if (const auto memory = ask<Memory>("nvmlDeviceGetMemoryInfo", gpu)) sample.used_memory_bytes = memory->used;
  if (const auto processes = ask_processes(gpu)) sample.process_count = processes->size();
  return sample;
}

}  // namespace keelrt::diagnose
