// Whether advice about NVIDIA's driver can be of any use on this machine.
#pragma once

#include <string_view>

#include "os/host.h"

namespace keel::os {

// The reason that is given where there is no card.
constexpr std::string_view kNoNvidiaGpu = "this machine has no NVIDIA GPU";

// A container sees its host's PCI bus even if the GPU was not passed in. Some sandboxes hide the bus, so there may be a
// card behind those. WSL hides it too, but Windows installs a driver for any card by itself.
inline bool may_have_nvidia_gpu(const Host& host, const NvidiaSystem& system) {
  if (host.wsl != 0 && system.wsl_lacks_driver) return false;
  const bool hides_cards = host.wsl != 0 || (!system.lists_pci && (host.in_container || host.is_windows()));
  return hides_cards || !system.pci_gpus.empty() || !system.module_version.empty() ||
         system.control_device != "missing";
}

// For this machine. It is found once, and starts no driver.
inline bool may_have_nvidia_gpu() {
  static const bool answer = may_have_nvidia_gpu(read_system_kind(), read_nvidia_system());
  return answer;
}

}  // namespace keel::os
