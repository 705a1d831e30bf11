#include "tools/diagnose/probe/machine.h"

#include <algorithm>

#include "os/cpu.h"
#include "os/path.h"
#include "os/platform.h"
#include "os/proc_files.h"
#include "os/processes.h"
#include "tools/diagnose/probe/nvml.h"
#include "tools/diagnose/probe/recorded.h"

namespace keel::os {

KEEL_JSON(Host, kernel_release, wsl, in_container, in_virtual_machine, online_cpus, allowed_cpus, efficiency_cpus,
          memory_nodes, quota_cores)
KEEL_JSON(Storage, path, mount_point, file_system, is_windows, is_remote)

}  // namespace keel::os

namespace keelrt::diagnose {
namespace {

namespace fs = std::filesystem;
namespace os = keel::os;

}  // namespace

KEEL_JSON(GpuProcess, id, name, memory_bytes)
KEEL_JSON(GpuFacts, index, name, uuid, architecture, memory_bytes, used_memory_bytes, power_limit_watts,
          default_power_limit_watts, max_sm_mhz, max_memory_mhz, slowdown_celsius, max_pcie_generation, max_pcie_width,
          is_partitioned, busy_percent, processes)
KEEL_JSON(Machine, host, cpu_name, has_avx2, driver_version, cuda_version, nvml_failure, gpus, cuda_order, environment,
          jit_cache_is_writable, storage)

const GpuFacts* Machine::gpu_of(std::string_view device) const {
  if (!device.starts_with("cuda")) return nullptr;
  if (!cuda_order) return gpus.size() == 1 ? &gpus.front() : nullptr;
  const auto ordinal = static_cast<size_t>(os::number_in(device.substr(device.find(':') + 1)));
  const auto gpu =
      std::ranges::find(gpus, ordinal < cuda_order->size() ? (*cuda_order)[ordinal] : -1, &GpuFacts::index);
  return gpu != gpus.end() ? &*gpu : nullptr;
}

void take_environment(Machine& machine, const std::map<std::string, std::string>& variables) {
  machine.environment.clear();
  for (const char* name : {"CUDA_CACHE_DISABLE", "CUDA_CACHE_MAXSIZE", "CUDA_CACHE_PATH", "CUDA_DEVICE_ORDER",
                           "CUDA_FORCE_PTX_JIT", "CUDA_LAUNCH_BLOCKING", "CUDA_VISIBLE_DEVICES"}) {
    if (const auto found = variables.find(name); found != variables.end()) machine.environment.insert(*found);
  }
  const auto cache = variables.find("CUDA_CACHE_PATH");
  const auto home = variables.find(os::kIsWindows ? "APPDATA" : "HOME");
  const char* const in_home = os::kIsWindows ? "/NVIDIA/ComputeCache" : "/.nv/ComputeCache";
  if (cache != variables.end()) {
    machine.jit_cache_is_writable = os::can_write_in(cache->second);
  } else {
    machine.jit_cache_is_writable = home != variables.end() && os::can_write_in(home->second + in_home);
  }
}

Machine probe_machine(const std::vector<std::string>& files) {
  if (std::optional<Machine> machine = recorded<Machine>("machine")) return *machine;
  Machine machine{.host = os::read_host(), .cpu_name = os::processor().name, .has_avx2 = os::processor().has_avx2};
  describe_gpus(machine);
  take_environment(machine, os::process_environment(os::own_process_id()));
  std::vector<std::string> paths;
  for (const std::string& file : files) {
    std::error_code error;
    const fs::path path = os::real_path(file, error);
    if (!error) paths.push_back(path.string());
  }
  machine.storage = os::read_storage(paths);
  return machine;
}

}  // namespace keelrt::diagnose
