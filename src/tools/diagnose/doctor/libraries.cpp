#include "tools/diagnose/doctor/libraries.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "nvidia/drivers.h"
#include "os/library.h"
#include "os/mapped_file.h"
#include "os/proc_files.h"
#include "tools/diagnose/gpu_code/support.h"
#include "tools/diagnose/machine_rules.h"
#include "tools/diagnose/probe/recorded.h"

namespace keelrt::diagnose {
namespace {

namespace fs = std::filesystem;
namespace os = keel::os;
using keel::formatted;
using keel::joined;
using keel::lower_case;

std::string name_of(const fs::path& path) { return path.filename().string(); }

bool is_of_driver(const std::string& name) {
  return os::is_cuda_library(name) || name.starts_with("libnvidia-") || lower_case(name) == "nvcuda64.dll";
}

// A program maps all kinds of files, and may have deleted them since.
GpuCode code_in(const fs::path& path, Search search) {
  try {
    std::error_code ignored;
    if (!fs::is_regular_file(path, ignored)) return {};
    return read_gpu_code(os::map_file(path).bytes, search);
  } catch (const keel::Error&) {
    return {};
  }
}

std::optional<GpuLibrary> check_library(const std::string& path, const Machine& machine, const GpuFacts* gpu) {
  // Reading every library whole would take seconds, so a large one is searched only if its sections fall short.
  constexpr uintmax_t kSmall = uintmax_t{32} << 20;
  std::error_code ignored;
  const bool is_small = fs::file_size(path, ignored) <= kSmall;
  GpuCode code = code_in(path, is_small ? Search::Everywhere : Search::Sections);
  if (code.fatbins.empty()) return std::nullopt;
  GpuLibrary library{.path = path};
  if (gpu != nullptr && gpu->architecture) {
    const auto judge = [&] { return support_of(code.fatbins, *gpu->architecture, machine.cuda_version); };
    if (!is_small && judge().runs != Runs::Natively) code = code_in(path, Search::Everywhere);
    const Support support = judge();
    library.runs = to_string(support.runs);
    library.newer_cuda = support.driver_is_too_old ? support.least_cuda : 0;
  }
  for (const ImageTotal& total : totals_of(code.fatbins)) {
    library.targets.push_back(total.name);
    library.gpu_code_bytes += total.stored_bytes;
  }
  return library;
}

// A library that failed to load leaves no trace in the process, so its needs are worked out here.
std::vector<std::string> missing_for(const fs::path& plugin, const std::set<std::string>& mapped,
                                     const std::string& library_path) {
  std::vector<fs::path> folders{plugin.parent_path()};
  for (const std::string_view folder : os::split(library_path, ":")) folders.emplace_back(folder);
  std::vector<std::string> needed = code_in(plugin, Search::Sections).needed_libraries;
  std::erase_if(needed, [&](const std::string& name) {
    std::error_code ignored;
    return std::ranges::any_of(mapped, [&](const std::string& path) { return name_of(path).starts_with(name); }) ||
           std::ranges::any_of(folders, [&](const fs::path& folder) { return fs::exists(folder / name, ignored); }) ||
           os::is_system_library(name);
  });
  return needed;
}

// `folder` holds a loaded library of ONNX Runtime, which goes on with the CPU in both these cases.
void check_onnx_runtime(const fs::path& folder, const std::set<std::string>& mapped, const std::string& library_path,
                        Libraries& libraries) {
  const fs::path plugin = folder / "libonnxruntime_providers_cuda.so";
  if (std::vector<std::string> missing = missing_for(plugin, mapped, library_path);
      !missing.empty() && !mapped.contains(plugin.string()))
    libraries.broken_plugins.push_back({plugin.string(), std::move(missing)});
  std::vector<std::string> packages;
  for (const fs::path& entry : os::entries_of(folder.parent_path().parent_path())) {
    const std::string name = lower_case(name_of(entry));
    if (keel::matches_pattern(name, "onnxruntime-*.dist-info") ||
        keel::matches_pattern(name, "onnxruntime_gpu-*.dist-info"))
      packages.push_back(entry.string());
  }
  if (packages.size() > 1) libraries.clashing_packages = packages;
}

// The libraries that run in this way, and what they hold; empty if there is none.
std::string list_of(const Libraries& libraries, std::initializer_list<std::string_view> runs) {
  std::vector<std::string> entries;
  for (const GpuLibrary& library : libraries.with_gpu_code) {
    if (std::ranges::count(runs, library.runs) == 0) continue;
    entries.push_back(
        formatted("{} holds {}{}{}.", library.path, joined(library.targets, ", "),
                  library.runs == "partly" ? ", of which only a small part suits the card" : "",
                  library.newer_cuda != 0 ? ", and needs " + keel::nvidia::driver_text(library.newer_cuda) : ""));
  }
  return joined(entries, " ");
}

// Frameworks load libraries that they seldom call, such as cuFile, and the driver compiles only what is used.
bool is_much_by_jit(const Libraries& libraries) {
  uint64_t all = 0;
  uint64_t by_jit = 0;
  for (const GpuLibrary& library : libraries.with_gpu_code) {
    all += library.gpu_code_bytes;
    by_jit += library.runs == "jit" ? library.gpu_code_bytes : 0;
  }
  return by_jit >= all / 20;
}

void add_code_findings(const Libraries& libraries, const Machine& machine, const GpuFacts& gpu, Outcome outcome,
                       std::vector<Finding>& findings) {
  const int architecture = gpu.architecture.value_or(0);
  const std::string rebuild =
      formatted("Install a build for sm_{}, or compile one (for PyTorch's extensions, TORCH_CUDA_ARCH_LIST={}.{}).",
                architecture, architecture / 10, architecture % 10);
  if (const std::string list = list_of(libraries, {"no", "partly"}); !list.empty()) {
    const bool is_driver =
        std::ranges::any_of(libraries.with_gpu_code, [](const auto& each) { return each.newer_cuda != 0; });
    findings.push_back({"no-kernel-image", outcome.failed ? Severity::Broken : Severity::Note,
                        formatted("A loaded library has kernels that the {} (sm_{}) cannot run, so any use of them "
                                  "fails with \"no kernel image\".",
                                  gpu.name, architecture),
                        list, (is_driver ? "Update the driver. Or: " : "") + rebuild});
  }
  if (const std::string list = list_of(libraries, {"jit"}); !list.empty()) {
    const std::string not_kept = why_jit_is_not_kept(machine);
    findings.push_back(
        {"ptx-jit", is_much_by_jit(libraries) ? Severity::Slow : Severity::Note,
         formatted("A loaded library has no native code for the {} (sm_{}). If its kernels are used, the driver "
                   "compiles them from PTX {}, and they are those of an older card.",
                   gpu.name, architecture, not_kept.empty() ? "once" : "at every start"),
         not_kept.empty() ? list : list + " " + not_kept, rebuild});
  }
}

}  // namespace

KEEL_JSON(GpuLibrary, path, targets, gpu_code_bytes, runs, newer_cuda)
KEEL_JSON(BrokenPlugin, path, missing)
KEEL_JSON(Libraries, with_gpu_code, has_driver, broken_plugins, clashing_packages)

Libraries check_libraries(const std::set<std::string>& mapped, const std::string& library_path, const Machine& machine,
                          const GpuFacts* gpu) {
  if (std::optional<Libraries> libraries = recorded<Libraries>("libraries")) return *libraries;
  Libraries libraries;
  std::set<fs::path> runtime_folders;
  for (const std::string& path : mapped) {
    const std::string name = name_of(path);
    libraries.has_driver = libraries.has_driver || os::is_cuda_library(name);
    if (name.starts_with("onnxruntime_pybind11_state") || name.starts_with("libonnxruntime.so"))
      runtime_folders.insert(fs::path(path).parent_path());
    if (is_of_driver(name)) continue;
    if (std::optional<GpuLibrary> library = check_library(path, machine, gpu))
      libraries.with_gpu_code.push_back(std::move(*library));
  }
  for (const fs::path& folder : runtime_folders) check_onnx_runtime(folder, mapped, library_path, libraries);
  return libraries;
}

std::vector<Finding> library_findings(const Libraries& libraries, const Machine& machine, const GpuFacts* gpu,
                                      Outcome outcome) {
  std::vector<Finding> findings;
  const Severity if_on_cpu = outcome.used_gpu ? Severity::Note : Severity::Slow;
  for (const BrokenPlugin& plugin : libraries.broken_plugins) {
    findings.push_back(
        {"missing-library", if_on_cpu, "ONNX Runtime cannot load its CUDA provider, so it runs on the CPU.",
         formatted("{} needs {}, which the loader does not find.", plugin.path, joined(plugin.missing, ", ")),
         "Install those major versions and put them on LD_LIBRARY_PATH, or install the build of "
         "onnxruntime-gpu for the versions that you have."});
  }
  if (!libraries.clashing_packages.empty()) {
    findings.push_back({"package-clash", if_on_cpu,
                        "Two packages of ONNX Runtime share one folder, so the CPU's may have overwritten the GPU's.",
                        formatted("There are {}.", joined(libraries.clashing_packages, " and ")),
                        "Uninstall both, then install onnxruntime-gpu alone."});
  }
  if (gpu != nullptr) add_code_findings(libraries, machine, *gpu, outcome, findings);
  return findings;
}

}  // namespace keelrt::diagnose
