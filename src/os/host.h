// What the system says about the machine, for diagnostics. Whatever cannot be read is left empty. `root` stands for
// "/", so that tests can supply a machine as a folder.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace keel::os {

struct Host {
  std::string kernel_release;
  int wsl = 0;  // its version, or 0
  bool in_container = false;
  bool in_virtual_machine = false;
  int online_cpus = 0;                // logical ones
  int allowed_cpus = 0;               // of those, the ones in this process's affinity mask
  int efficiency_cpus = 0;            // of the allowed ones
  int memory_nodes = 0;               // the NUMA nodes that the allowed ones lie on
  std::optional<double> quota_cores;  // the tightest CPU quota of the process's control groups

  [[nodiscard]] bool is_windows() const { return kernel_release.starts_with("Windows "); }
};

Host read_host(const std::filesystem::path& root = "/");
// Only its first three members, which are quick to read.
Host read_system_kind(const std::filesystem::path& root = "/");

// Totals since some moment in the past; only differences mean anything.
struct HostCounters {
  double busy_seconds = 0;  // summed over the allowed CPUs, like the next two
  double idle_seconds = 0;
  double stolen_seconds = 0;  // by the hypervisor
  int64_t quota_periods = 0;  // of the group with the tightest quota
  int64_t throttled_periods = 0;
  double throttled_seconds = 0;
};

HostCounters read_host_counters(const std::filesystem::path& root = "/");

// Where a file lies.
struct Storage {
  std::string path;
  std::string mount_point;
  std::string file_system;
  bool is_windows = false;  // a drive of Windows, seen from WSL
  bool is_remote = false;
};

// `paths` are absolute and hold no links.
std::vector<Storage> read_storage(const std::vector<std::string>& paths, const std::filesystem::path& root = "/");

// The parts of NVIDIA's driver that lie below its libraries.
struct NvidiaSystem {
  bool lists_pci = false;             // some sandboxes show no bus at all
  std::vector<std::string> pci_gpus;  // addresses, or on Windows hardware ids
  std::string pci_driver;             // the kernel driver that holds the first of them
  std::string module_version;
  // Of the device files: "ok", "missing", or why they cannot be opened.
  std::string control_device = "missing";
  std::string memory_device = "missing";
  std::string wsl_device = "missing";
  bool wsl_lacks_driver = false;  // the libraries that Windows shares with WSL are there, but not NVIDIA's
};

NvidiaSystem read_nvidia_system(const std::filesystem::path& root = "/");

// Whether this process may make files in the folder, or make the folder.
bool can_write_in(const std::filesystem::path& folder);

// Whether the loader finds a library of this name without being told where.
bool is_system_library(const std::string& name);

}  // namespace keel::os
