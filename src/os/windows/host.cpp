// Windows has nothing like /proc or /sys, so `root` is ignored here.
#include <array>

#include "base/format.h"
#include "os/host.h"
#include "os/windows/system.h"
#include "os/windows/topology.h"

namespace keel::os {
namespace {

namespace fs = std::filesystem;

std::string system_name() {
  const OSVERSIONINFOW version = windows_version();
  const std::string name =
      formatted("Windows {}.{}.{}", version.dwMajorVersion, version.dwMinorVersion, version.dwBuildNumber);
  auto* wine_version = find_in_ntdll<const char*()>("wine_get_version");
  return wine_version == nullptr ? name : formatted("{} (Wine {})", name, wine_version());
}

}  // namespace

Host read_system_kind(const fs::path& /*root*/) { return {.kernel_release = system_name()}; }

// Hyper-V lies under most Windows machines, so the processor's word that it is virtual says nothing.
Host read_host(const fs::path& /*root*/) {
  const Topology& machine = topology();
  const Affinity affinity = own_affinity();
  std::vector<Core> allowed = allowed_cores(machine.cores, affinity);
  Host host{.kernel_release = system_name(),
            .online_cpus = thread_count(machine.cores),
            .allowed_cpus = thread_count(allowed),
            .memory_nodes = static_cast<int>(allowed_cores(machine.memory_nodes, affinity).size()),
            .quota_cores = job_quota_cores()};
  int fastest = 0;
  for (const Core& core : machine.cores) fastest = std::max(fastest, core.efficiency_class);
  std::erase_if(allowed, [&](const Core& core) { return core.efficiency_class == fastest; });
  host.efficiency_cpus = thread_count(allowed);
  return host;
}

HostCounters read_host_counters(const fs::path& /*root*/) {
  FILETIME idle{};
  FILETIME kernel{};  // holds the idle time too
  FILETIME user{};
  // These are the totals of a whole group.
  if (own_affinity().mask || GetActiveProcessorGroupCount() > 1 || GetSystemTimes(&idle, &kernel, &user) == 0)
    return {};
  return {.busy_seconds = seconds_of(ticks_of(kernel) + ticks_of(user) - ticks_of(idle)),
          .idle_seconds = seconds_of(ticks_of(idle))};
}

std::vector<Storage> read_storage(const std::vector<std::string>& paths, const fs::path& /*root*/) {
  std::vector<Storage> places;
  for (const std::string& path : paths) {
    Storage& place = places.emplace_back(path);
    std::wstring volume(path.size() + MAX_PATH, L'\0');
    if (GetVolumePathNameW(wide(path).c_str(), volume.data(), static_cast<DWORD>(volume.size())) == 0) continue;
    std::array<wchar_t, MAX_PATH + 1> kind{};
    GetVolumeInformationW(volume.c_str(), nullptr, 0, nullptr, nullptr, nullptr, kind.data(), kind.size());
    place.mount_point = narrow(volume.substr(0, volume.find(L'\0')));
    place.file_system = narrow(kind.data());
    place.is_remote = GetDriveTypeW(volume.c_str()) == DRIVE_REMOTE;
  }
  return places;
}

// The registry lists each PCI device that Windows has met, whether or not it has a driver.
NvidiaSystem read_nvidia_system(const fs::path& /*root*/) {
  HKEY devices = nullptr;
  const LSTATUS status =
      RegOpenKeyExW(HKEY_LOCAL_MACHINE, LR"(SYSTEM\CurrentControlSet\Enum\PCI)", 0, KEY_ENUMERATE_SUB_KEYS, &devices);
  NvidiaSystem system{.lists_pci = status == ERROR_SUCCESS || status == ERROR_FILE_NOT_FOUND};
  if (status != ERROR_SUCCESS) return system;
  std::array<wchar_t, MAX_PATH> name{};
  for (DWORD index = 0; RegEnumKeyW(devices, index, name.data(), name.size()) == ERROR_SUCCESS; ++index) {
    if (std::wstring_view(name.data()).starts_with(L"VEN_10DE")) system.pci_gpus.push_back(narrow(name.data()));
  }
  RegCloseKey(devices);
  return system;
}

bool can_write_in(const fs::path& folder) {
  fs::path nearest = full_path(folder);
  while (!open_existing(nearest, 0) && nearest.has_relative_path()) nearest = nearest.parent_path();
  BY_HANDLE_FILE_INFORMATION facts{};
  return read_facts(open_existing(nearest, 0), facts) && is_folder(facts) && open_existing(nearest, FILE_ADD_FILE);
}

bool is_system_library(const std::string& name) { return static_cast<bool>(open_existing(system_folder() / name, 0)); }

}  // namespace keel::os
