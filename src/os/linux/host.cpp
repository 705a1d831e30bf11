#include "os/host.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <set>

#include "base/text.h"
#include "os/cpu_quota.h"
#include "os/proc_files.h"

namespace keel::os {
namespace {

namespace fs = std::filesystem;

bool is_present(const fs::path& path) { return access(path.c_str(), F_OK) == 0; }
bool holds(std::string_view text, std::string_view part) { return text.find(part) != std::string_view::npos; }

// Parses a list such as "0-3,8".
std::set<int> cpu_set(std::string_view list) {
  std::set<int> cpus;
  for (const std::string_view range : split(list, ",\n")) {
    const auto last = static_cast<int>(number_in(range.substr(range.find('-') + 1)));
    for (auto cpu = static_cast<int>(number_in(range)); cpu <= last; ++cpu) cpus.insert(cpu);
  }
  return cpus;
}

std::set<int> online_cpus(const fs::path& root) { return cpu_set(read_text(root / "sys/devices/system/cpu/online")); }

std::set<int> allowed_cpus(const fs::path& root) {
  const std::set<int> online = online_cpus(root);
  std::set<int> allowed = cpu_set(value_of(read_text(root / "proc/self/status"), "Cpus_allowed_list:"));
  if (!online.empty()) std::erase_if(allowed, [&](int cpu) { return !online.contains(cpu); });
  return allowed.empty() ? online : allowed;
}

int count_among(const std::set<int>& allowed, const fs::path& list) {
  return static_cast<int>(
      std::ranges::count_if(cpu_set(read_text(list)), [&](int cpu) { return allowed.contains(cpu); }));
}

std::optional<CpuQuota> quota_under(const fs::path& root) {
  return tightest_cpu_quota(root / "proc/self/cgroup", root / "sys/fs/cgroup");
}

int wsl_version(const fs::path& root, const std::string& kernel_release) {
  const std::string release = lower_case(kernel_release);
  // A kernel that the user built may have any name.
  if (is_present(root / "dev/dxg") || holds(release, "microsoft-standard")) return 2;
  return holds(release, "microsoft") ? 1 : 0;
}

// The mount table writes a space as \040, and so on.
std::string unescaped(std::string_view field) {
  std::string text;
  for (size_t i = 0; i < field.size(); ++i) {
    if (field[i] == '\\' && i + 3 < field.size()) {
      text += static_cast<char>(((field[i + 1] - '0') * 64) + ((field[i + 2] - '0') * 8) + (field[i + 3] - '0'));
      i += 3;
    } else {
      text += field[i];
    }
  }
  return text;
}

bool lies_under(const std::string& path, const std::string& folder) {
  return folder == "/" || path == folder || path.starts_with(folder + "/");
}

bool is_remote(std::string_view file_system) {
  return std::ranges::any_of(
      std::initializer_list<std::string_view>{"nfs", "nfs4", "cifs", "smb3", "fuse.sshfs", "fuse.s3fs", "fuse.gcsfuse",
                                              "fuse.rclone", "fuse.mountpoint-s3"},
      [&](std::string_view name) { return name == file_system; });
}

std::string device_state(const fs::path& path) {
  const int descriptor = open(path.c_str(), O_RDWR | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) return errno == ENOENT ? "missing" : std::generic_category().message(errno);
  close(descriptor);
  return "ok";
}

// The banner's wording differs between the open and the closed module.
std::string version_in(std::string_view banner) {
  for (const std::string_view word : split(banner, " ")) {
    if (holds(word, ".") && word.find_first_not_of("0123456789.") == std::string_view::npos) return std::string(word);
  }
  return {};
}

}  // namespace

Host read_system_kind(const fs::path& root) {
  const std::string first_groups = read_text(root / "proc/1/cgroup");
  Host host;
  host.kernel_release = first_line(root / "proc/sys/kernel/osrelease");
  host.wsl = wsl_version(root, host.kernel_release);
  host.in_container = is_present(root / ".dockerenv") || is_present(root / "run/.containerenv") ||
                      is_present(root / "run/secrets/kubernetes.io") || holds(first_groups, "kubepods") ||
                      holds(first_groups, "docker");
  return host;
}

Host read_host(const fs::path& root) {
  const std::set<int> allowed = allowed_cpus(root);
  Host host = read_system_kind(root);
  host.in_virtual_machine = holds(read_text(root / "proc/cpuinfo"), " hypervisor");
  host.online_cpus = static_cast<int>(online_cpus(root).size());
  host.allowed_cpus = static_cast<int>(allowed.size());
  host.efficiency_cpus = count_among(allowed, root / "sys/devices/cpu_atom/cpus");
  for (const fs::path& node : entries_of(root / "sys/devices/system/node"))
    host.memory_nodes += count_among(allowed, node / "cpulist") > 0 ? 1 : 0;
  if (const std::optional<CpuQuota> quota = quota_under(root)) host.quota_cores = quota->cores;
  return host;
}

HostCounters read_host_counters(const fs::path& root) {
  const std::set<int> allowed = allowed_cpus(root);
  HostCounters counters;
  const std::string table = read_text(root / "proc/stat");
  for (const std::string_view line : split(table, "\n")) {
    if (!line.starts_with("cpu") || line.starts_with("cpu ")) continue;
    // cpuN user nice system idle iowait irq softirq steal
    const std::vector<std::string_view> words = split(line, " ");
    if (words.size() < 9 || !allowed.contains(static_cast<int>(number_in(line.substr(3))))) continue;
    const auto seconds = [&](size_t column) { return number_in(words[column]) * seconds_per_tick(); };
    counters.busy_seconds += seconds(1) + seconds(2) + seconds(3) + seconds(6) + seconds(7);
    counters.idle_seconds += seconds(4) + seconds(5);
    counters.stolen_seconds += seconds(8);
  }
  if (const std::optional<CpuQuota> quota = quota_under(root)) {
    const std::string totals = read_text(quota->group / "cpu.stat");
    const auto total = [&](std::string_view key) { return number_in(value_of(totals, key)); };
    counters.quota_periods = static_cast<int64_t>(total("nr_periods"));
    counters.throttled_periods = static_cast<int64_t>(total("nr_throttled"));
    // cgroup v2 reports microseconds under the first name, and v1 nanoseconds under the second.
    counters.throttled_seconds = (total("throttled_usec") * 1e-6) + (total("throttled_time") * 1e-9);
  }
  return counters;
}

std::vector<Storage> read_storage(const std::vector<std::string>& paths, const fs::path& root) {
  const bool is_wsl = wsl_version(root, first_line(root / "proc/sys/kernel/osrelease")) != 0;
  const std::string table = read_text(root / "proc/mounts");
  std::vector<Storage> places;
  for (const std::string& path : paths) places.push_back({.path = path});
  for (const std::string_view line : split(table, "\n")) {
    const std::vector<std::string_view> fields = split(line, " ");  // source, mount point, type, options
    if (fields.size() < 4) continue;
    const std::string point = unescaped(fields[1]);
    const std::string type(fields[2]);
    // WSL brings the GPU driver in the same way, which is as it should be.
    const bool crosses = is_wsl && (type == "9p" || type == "virtiofs") && !lies_under(point, "/usr");
    const bool is_windows = type == "drvfs" || holds(fields[3], "aname=drvfs") || crosses;
    // A later mount hides the earlier ones at or below its point.
    for (Storage& place : places) {
      const bool is_hidden_root = point == "/" && place.mount_point.size() > 1;
      if (lies_under(place.path, point) && !is_hidden_root)
        place = {place.path, point, type, is_windows, is_remote(type)};
    }
  }
  return places;
}

NvidiaSystem read_nvidia_system(const fs::path& root) {
  NvidiaSystem system;
  for (const fs::path& device : entries_of(root / "sys/bus/pci/devices")) {
    system.lists_pci = true;
    // Class 3 is a display controller; a card's audio and USB functions have the same vendor.
    if (first_line(device / "vendor") != "0x10de" || !first_line(device / "class").starts_with("0x03")) continue;
    std::error_code ignored;
    if (system.pci_gpus.empty()) system.pci_driver = fs::read_symlink(device / "driver", ignored).filename().string();
    system.pci_gpus.push_back(device.filename().string());
  }
  system.module_version = version_in(first_line(root / "proc/driver/nvidia/version"));
  if (system.module_version.empty()) system.module_version = first_line(root / "sys/module/nvidia/version");
  // A Jetson's GPU is on no PCI bus, and has a module of its own.
  if (system.module_version.empty() && is_present(root / "sys/module/nvgpu")) system.module_version = "nvgpu";
  system.control_device = device_state(root / "dev/nvidiactl");
  system.memory_device = device_state(root / "dev/nvidia-uvm");
  system.wsl_device = device_state(root / "dev/dxg");
  system.wsl_lacks_driver =
      is_present(root / "usr/lib/wsl/lib/libdxcore.so") && !is_present(root / "usr/lib/wsl/lib/libcuda.so.1");
  return system;
}

bool can_write_in(const fs::path& folder) {
  fs::path nearest = folder;
  while (!is_present(nearest) && nearest.has_relative_path()) nearest = nearest.parent_path();
  if (nearest.empty()) nearest = ".";
  std::error_code ignored;
  return fs::is_directory(nearest, ignored) && access(nearest.c_str(), W_OK | X_OK) == 0;
}

bool is_system_library(const std::string& name) {
  // The loader's cache holds each name as a C string, at the end of its path.
  return holds(read_text("/etc/ld.so.cache"), "/" + name + '\0') ||
         std::ranges::any_of(std::initializer_list<fs::path>{"/usr/lib", "/usr/lib64", "/usr/lib/x86_64-linux-gnu",
                                                             "/usr/lib/aarch64-linux-gnu"},
                             [&](const fs::path& folder) { return is_present(folder / name); });
}

}  // namespace keel::os
