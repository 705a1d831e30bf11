#include "tools/diagnose/doctor/chain.h"

#include <utility>

#include "base/format.h"
#include "nvidia/drivers.h"
#include "os/nvidia_presence.h"
#include "tools/diagnose/json_fields.h"
#include "tools/diagnose/wording.h"

namespace keelrt::diagnose {
namespace {

using keel::formatted;

// These error codes are those of cuda.h.
constexpr int kStubLibrary = 34;
constexpr int kNoDevice = 100;
constexpr int kSystemNotReady = 802;
constexpr int kDriverMismatch = 803;
constexpr int kCompatibilityNotSupported = 804;

constexpr const char* kPassItIn =
    "Start the container with the GPU: docker run --gpus all, with NVIDIA's container toolkit on the host; in "
    "Kubernetes, ask for nvidia.com/gpu.";
constexpr const char* kInstallInWindows =
    "Install NVIDIA's driver in Windows, not in Linux, then run wsl --update and wsl --shutdown there.";

// What one link shows. It is sound if there is no cause.
struct Result {
  std::string detail;
  std::string cause{};
  std::string fix{};
};

Result wsl_device(const Machine& machine, const keel::os::NvidiaSystem& system) {
  if (machine.host.wsl == 1)
    return {"this is WSL 1, which has no GPU", "no-gpu", "In Windows: wsl --set-version DISTRIBUTION 2"};
  if (system.wsl_device == "ok") return {"/dev/dxg, from Windows"};
  return {"/dev/dxg: " + system.wsl_device, "gpu-not-passed-in",
          machine.host.in_container ? kPassItIn : kInstallInWindows};
}

Result pci_device(const Machine& machine, const keel::os::NvidiaSystem& system) {
  if (!system.pci_gpus.empty()) return {keel::joined(system.pci_gpus, ", ")};
  return {system.lists_pci ? "there is no NVIDIA GPU on the bus" : "no PCI bus shows here", "no-gpu",
          !system.lists_pci && machine.host.in_container ? kPassItIn
          : machine.host.in_virtual_machine
              ? "If you want one, choose a type of virtual machine that has a GPU, or pass the card through."
              : "If there should be one, check its seat, its power cables and the firmware's settings."};
}

Result kernel_module(const keel::os::NvidiaSystem& system) {
  if (!system.pci_driver.empty() && system.pci_driver != "nvidia") {
    return {formatted("the card is held by {}, not by nvidia", system.pci_driver), "no-driver",
            formatted("Install NVIDIA's driver, keep {} from taking the card, and reboot.", system.pci_driver)};
  }
  if (!system.module_version.empty()) return {"nvidia " + system.module_version};
  return {
      "the module nvidia is not loaded", "no-driver",
      "Install NVIDIA's driver on the host. If it is there, try modprobe nvidia as root: it may not have been built "
      "for this kernel, or Secure Boot may refuse it."};
}

Result device_files(const Machine& machine, const keel::os::NvidiaSystem& system) {
  if (system.control_device == "ok") return {"/dev/nvidiactl"};
  const std::string detail = "/dev/nvidiactl: " + system.control_device;
  if (machine.host.in_container) return {detail, "gpu-not-passed-in", kPassItIn};
  return {detail, "no-device-files",
          system.control_device == "missing" ? "Run nvidia-modprobe -u -c 0, or nvidia-smi as root, to make them."
                                             : "Join the group that owns /dev/nvidiactl, usually video."};
}

Result driver_library(const Machine& machine, const DriverProbe& probe) {
  if (!probe.start_error) {
    const char* fix = machine.host.is_windows()   ? "Install NVIDIA's driver. Without a GPU, KeelRT runs on the CPU."
                      : machine.host.in_container ? kPassItIn
                      : machine.host.wsl != 0
                          ? kInstallInWindows
                          : "Install the driver's compute library, such as libnvidia-compute or libcuda1.";
    return {probe.library_failure, "no-driver-library", fix};
  }
  if (*probe.start_error == kStubLibrary) {
    return {probe.library_path + " is the CUDA toolkit's stub", "no-driver-library",
            "Take its stubs folder off LD_LIBRARY_PATH."};
  }
  if (*probe.start_error != 0 && machine.host.wsl != 0 && !machine.host.in_container &&
      !probe.library_path.starts_with("/usr/lib/wsl/")) {
    return {probe.library_path + " is a Linux driver, and hides that of Windows", "no-driver-library",
            "Remove the NVIDIA driver packages from Linux. WSL needs only the driver in Windows."};
  }
  return {probe.library_path +
          (probe.cuda_version ? ", for CUDA " + keel::nvidia::cuda_text(*probe.cuda_version) : "")};
}

Result driver_start(const Machine& machine, const DriverProbe& probe) {
  const int error = probe.start_error.value_or(0);
  if (error == 0) return {"cuInit succeeds"};
  const std::string detail =
      formatted("cuInit gives error {}{}", error, probe.start_error_name.empty() ? "" : ", " + probe.start_error_name);
  if (const auto list = machine.environment.find("CUDA_VISIBLE_DEVICES");
      error == kNoDevice && list != machine.environment.end()) {
    return {formatted("{}, and CUDA_VISIBLE_DEVICES is \"{}\"", detail, list->second), "gpu-hidden",
            "Unset it, or list GPUs that exist; they are numbered from 0."};
  }
  if (machine.host.is_windows()) {
    return {detail, error == kNoDevice ? "no-gpu" : "driver-stuck",
            "Look at the card in Device Manager, and restart Windows to finish an update of the driver."};
  }
  if (error == kNoDevice) {
    return {
        detail, machine.host.in_container ? "gpu-not-passed-in" : "no-gpu",
        machine.host.in_container ? kPassItIn : "Look for NVRM in the output of dmesg. Under MIG, create an instance."};
  }
  if (error == kDriverMismatch || error == kCompatibilityNotSupported) {
    return {
        detail + ": the library and the kernel module have different versions", "driver-mismatch",
        "Reboot to finish an update of the driver. In a container, take CUDA's compat folder off the library path."};
  }
  if (error == kSystemNotReady)
    return {detail, "driver-stuck", "On a machine with NVSwitch, start nvidia-fabricmanager of the driver's version."};
  if (machine.gpus.empty()) return {detail, "driver-stuck", "Look for NVRM in the output of dmesg, and reboot."};
  return {formatted("{}, although NVML works (/dev/nvidia-uvm: {})", detail, probe.system.memory_device),
          "driver-stuck",
          "This is usual after a suspend. Stop the programs that use the GPU, then as root: rmmod nvidia_uvm; modprobe "
          "nvidia_uvm"};
}

Result driver_version(const DriverProbe& probe) {
  if (probe.refusal.find("too old") != std::string::npos)
    return {probe.refusal, "driver-too-old", "Update the driver. In a container, it is the host's that counts."};
  return {probe.cuda_version ? "CUDA " + keel::nvidia::cuda_text(*probe.cuda_version) : "not known"};
}

Result test_kernel(const KernelTest& test) {
  if (!test.failure.empty()) {
    return {formatted("{}: {}", test.device, test.failure), "test-kernel",
            "Follow that message. keelrt --version lists the GPU code in this build."};
  }
  return {formatted("{}, {}, {} kernels: a right result in {}; uploads at {}", test.device, test.name, test.kernels,
                    duration_text(test.round_trip_seconds), amount_text(test.upload_bytes_per_second, "B/s"))};
}

}  // namespace

KEEL_TO_JSON(Link, name, state, detail)

Chain follow_chain(const Machine& machine, const DriverProbe& probe) {
  Chain chain;
  // Containers and sandboxes hide parts that work, so a link that a later one proves is never blamed.
  const auto add = [&](const char* name, const Result& result, bool is_proved = false) {
    if (chain.fault) {
      chain.links.push_back({name, "not reached", ""});
    } else if (result.cause.empty() || is_proved) {
      chain.links.push_back({name, result.cause.empty() ? "ok" : "hidden", result.cause.empty() ? result.detail : ""});
    } else {
      chain.links.push_back({name, "broken", result.detail});
      chain.fault = {result.cause, Severity::Broken, formatted("The first broken link is the {}.", name), result.detail,
                     result.fix};
    }
  };
  const keel::os::NvidiaSystem& system = probe.system;
  const bool reaches_gpu = probe.start_error == 0 || !machine.gpus.empty();
  if (!reaches_gpu && !keel::os::may_have_nvidia_gpu(machine.host, system)) {
    const bool is_wsl = machine.host.wsl != 0;
    const Result none = is_wsl ? Result{"Windows shares no NVIDIA driver with WSL", "no-gpu",
                                        formatted("If there is a card after all: {}", kInstallInWindows)}
                               : pci_device(machine, system);
    return {{{is_wsl ? "WSL device" : "PCI device", "absent", none.detail}},
            Finding{none.cause, Severity::Note, "This machine has no NVIDIA GPU, so models run on its CPU.",
                    none.detail, none.fix}};
  }
  if (machine.host.wsl != 0) {
    add("WSL device", wsl_device(machine, system), reaches_gpu);
  } else if (!machine.host.is_windows()) {
    const bool has_module = reaches_gpu || system.control_device == "ok";
    add("PCI device", pci_device(machine, system), has_module || !system.module_version.empty());
    add("kernel module", kernel_module(system), has_module);
    add("device file", device_files(machine, system), reaches_gpu);
  }
  add("driver library", driver_library(machine, probe));
  add("driver start", driver_start(machine, probe));
  add("driver version", driver_version(probe));
  if (probe.tests.empty())
    add("test kernel",
        test_kernel({.device = "cuda", .failure = probe.refusal.empty() ? "there is no GPU" : probe.refusal}));
  for (const KernelTest& test : probe.tests) {
    // One card's fault says nothing of the next.
    const bool follows_test = chain.links.back().name == "test kernel";
    std::optional<Finding> earlier = follows_test ? std::exchange(chain.fault, std::nullopt) : std::nullopt;
    add("test kernel", test_kernel(test));
    if (earlier) chain.fault = std::move(earlier);
  }
  return chain;
}

}  // namespace keelrt::diagnose
