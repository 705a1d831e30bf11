#include "tools/diagnose/doctor/watch.h"

#include <algorithm>
#include <array>

#include "base/format.h"
#include "tools/diagnose/machine_rules.h"
#include "tools/diagnose/probe/cuda_order.h"
#include "tools/diagnose/probe/job_meter.h"
#include "tools/diagnose/probe/recorded.h"
#include "tools/diagnose/probe/sampler.h"
#include "tools/diagnose/wording.h"

namespace keelrt::diagnose {
namespace {

namespace os = keel::os;

// The files and the variables of the program's processes, which can be read only while they live.
class SeenInProcesses {
 public:
  void add(const std::vector<os::ProcessState>& tree) {
    // Often at first, since a program that cannot use the GPU may fail at once.
    constexpr int kEagerLooks = 50;
    constexpr size_t kMostFolders = 1000;
    const int look = looks_++;
    for (const os::ProcessState& process : tree) {
      const bool is_new_on_gpu = uses_gpu(process) && on_gpu_.insert(process.id).second;
      const bool is_due = look < kEagerLooks || (look + process.id) % 10 == 0;
      if (process.threads.empty() || (!is_due && !is_new_on_gpu)) continue;
      if (is_new_on_gpu || on_gpu_.empty()) take_variables(process.id);
      for (std::string& path : os::mapped_files(process.id)) {
        if (!path.starts_with("/dev/")) mapped.insert(std::move(path));
      }
      for (const std::string& path : os::open_files(process.id)) {
        if (folders.size() < kMostFolders) folders.insert(std::filesystem::path(path).parent_path().string());
      }
    }
  }

  std::set<std::string> mapped;
  std::set<std::string> folders;  // of the files that were open
  std::map<std::string, std::string> variables;

 private:
  void take_variables(int64_t id) {
    if (auto read = os::process_environment(id); !read.empty()) variables = std::move(read);
  }

  int looks_ = 0;
  std::set<int64_t> on_gpu_;
};

// One folder for each mount that could be slow.
void add_storage(const std::set<std::string>& folders, std::vector<os::Storage>& storage) {
  for (const os::Storage& place : os::read_storage({folders.begin(), folders.end()})) {
    const bool is_known = std::ranges::count(storage, place.mount_point, &os::Storage::mount_point) > 0;
    if (!is_known && (place.is_windows || place.is_remote)) storage.push_back(place);
  }
}

Finding gpu_unused(const Watch& watch, const GpuFacts& gpu) {
  const GpuSummary load = summarise_gpu(watch.samples, gpu.index);
  const bool woke = gpu.busy_percent.value_or(0) < kIdleBusyPercent && load.busy_share.value_or(0) >= 0.2;
  return {"gpu-unused", Severity::Note, keel::formatted("The program did not use the {}.", gpu.name),
          keel::formatted("None of its processes was seen with a CUDA context{}.{}",
                          watch.libraries.has_driver ? ", although it loaded the driver" : "",
                          woke ? " Something else kept the GPU busy meanwhile." : ""),
          woke ? "If the command starts a container or calls a server, run keelrt doctor there instead."
               : "If it should have, check that it asks for the GPU and is a build for CUDA, and run keelrt doctor."};
}

bool throttles(const Finding& finding) {
  constexpr std::array<std::string_view, 4> kCauses{"power-cap", "heat", "clock-set-low", "cpu-quota"};
  return finding.severity == Severity::Slow && finding.lost_share >= 0.1 &&
         std::ranges::count(kCauses, finding.cause) > 0;
}

void judge(Watch& watch, const GpuFacts* gpu, const GpuFacts* likely_gpu) {
  const std::span<const Sample> working = working_span(watch.samples, gpu);
  const bool saw_context = std::ranges::any_of(watch.samples, has_context);
  watch.used_gpu = saw_context || gpu != nullptr;
  watch.start_seconds = working.empty() ? 0 : working.front().seconds;
  watch.host_load = summarise_host(working);
  if (saw_context || gpu == nullptr) watch.waiting = judge_waiting(working, gpu);

  const auto add = [&](std::vector<Finding> more) { std::ranges::move(more, std::back_inserter(watch.findings)); };
  add(host_findings(watch.machine, watch.used_gpu, working));
  add(waiting_findings(watch.waiting, working, gpu));
  add(idle_end_findings(watch.samples, working));
  add(library_findings(watch.libraries, watch.machine, likely_gpu, {watch.used_gpu, watch.failed()}));
  if (gpu != nullptr) {
    watch.gpu = *gpu;
    watch.gpu_load = summarise_gpu(working, gpu->index);
    std::vector<Finding> of_card = gpu_findings(watch.machine, *gpu, working);
    // A card with little to do slows its link down by itself.
    if (watch.gpu_load.busy_share.value_or(0) < 0.3)
      std::erase_if(of_card, [](const Finding& each) { return each.cause == "pcie-link"; });
    add(std::move(of_card));
  } else if (!watch.used_gpu && !watch.machine.gpus.empty()) {
    watch.findings.push_back(gpu_unused(watch, likely_gpu != nullptr ? *likely_gpu : watch.machine.gpus.front()));
  }
  rank(watch.findings);
  watch.verdict = std::ranges::any_of(watch.findings, throttles) ? "throttled" : watch.waiting.verdict;
}

}  // namespace

Watch watch_command(const std::vector<std::string>& command, std::vector<std::string> files, os::ChildOutput output) {
  Watch watch{.command = command};
  SeenInProcesses seen;
  std::optional<Sampler> sampler;
  watch.ending = os::run_child(command, output, [&] {
    for (const std::string& argument : std::span(command).subspan(1))
      files.push_back(argument.substr(argument.find('=') + 1));
    watch.machine = probe_machine(files);
    SamplerOptions options{.only_descendants = true, .on_sample = [&](const auto& tree) { seen.add(tree); }};
    for (const GpuFacts& gpu : watch.machine.gpus) options.gpus.push_back(gpu.index);
    sampler.emplace(std::move(options));
  });
  watch.samples = sampler->stop();
  if (!watch.ending.failure.empty()) return watch;

  if (!recorded<Machine>("machine")) {
    if (!seen.variables.empty()) take_environment(watch.machine, seen.variables);
    add_storage(seen.folders, watch.machine.storage);
  }
  const GpuFacts* woken = woken_gpu(watch.machine, watch.samples);
  // Windows shows only that the driver is loaded, as it also is in a program that then falls back to the CPU.
  if (watch.machine.host.is_windows() && !watch.machine.gpus.empty() && woken == nullptr) {
    for (Sample& sample : watch.samples) sample.job.gpu_processes = 0;
  }
  if (woken == nullptr) find_cuda_order_of_program(watch.machine);
  const GpuFacts* likely_gpu = woken != nullptr ? woken : watch.machine.gpu_of("cuda:0");
  watch.libraries = check_libraries(seen.mapped, seen.variables["LD_LIBRARY_PATH"], watch.machine, likely_gpu);
  // Another driver may not show its contexts in the same way.
  const bool seems_its =
      watch.libraries.has_driver && woken != nullptr && woken->busy_percent.value_or(0) < kIdleBusyPercent;
  judge(watch, seems_its || std::ranges::any_of(watch.samples, has_context) ? likely_gpu : nullptr, likely_gpu);
  return watch;
}

}  // namespace keelrt::diagnose
