#include "tools/diagnose/doctor/checkup.h"

#include "base/format.h"
#include "tools/diagnose/json_fields.h"
#include "tools/diagnose/machine_rules.h"
#include "tools/diagnose/probe/cuda_order.h"
#include "tools/diagnose/probe/sampler.h"
#include "tools/diagnose/wording.h"

namespace keelrt::diagnose {
namespace {

using keel::formatted;

std::string row(std::string_view name, std::string_view text) { return paragraph(text, formatted("  {:<16}", name)); }

std::string chain_text(const std::vector<Link>& chain) {
  std::string text = "From the card to a kernel\n";
  for (const Link& link : chain) {
    text += row(link.name, link.detail.empty()
                               ? link.state
                               : formatted("{:<8}{}", link.state == "broken" ? "BROKEN" : link.state, link.detail));
  }
  return text + "\n";
}

std::string host_text(const Machine& machine) {
  const keel::os::Host& host = machine.host;
  std::string text = row("system", formatted("{}{}{}{}", host.is_windows() ? "" : "Linux ", host.kernel_release,
                                             host.wsl != 0             ? formatted(", under WSL {}", host.wsl)
                                             : host.in_virtual_machine ? ", in a virtual machine"
                                                                       : "",
                                             host.in_container ? ", in a container" : ""));
  text +=
      row("CPU", formatted("{}; {} of {} CPUs allowed; {}", machine.cpu_name, host.allowed_cpus, host.online_cpus,
                           host.quota_cores ? formatted("a quota of {:.3g} cores", *host.quota_cores) : "no quota"));
  for (const keel::os::Storage& place : machine.storage)
    text += row("files", formatted("{} is on {} ({})", place.path, place.mount_point, place.file_system));
  return text;
}

std::string gpu_text(const GpuFacts& gpu, const GpuSummary& load) {
  std::vector<std::string> facts{gpu.name};
  if (gpu.architecture) facts.push_back(formatted("sm_{}", *gpu.architecture));
  if (gpu.memory_bytes && gpu.used_memory_bytes)
    facts.push_back(
        formatted("{} of {} in use", amount_text(*gpu.used_memory_bytes, "B"), amount_text(*gpu.memory_bytes, "B")));
  if (gpu.power_limit_watts) facts.push_back(formatted("a power limit of {:.0f} W", *gpu.power_limit_watts));
  if (load.most_celsius) facts.push_back(formatted("{:.0f} C", *load.most_celsius));
  if (load.most_pcie_generation && load.most_pcie_width)
    facts.push_back(formatted("PCIe {:.0f} x{:.0f}", *load.most_pcie_generation, *load.most_pcie_width));
  if (gpu.processes) facts.push_back(formatted("other processes: {}", gpu.processes->size()));
  return row(formatted("GPU {}", gpu.index), keel::joined(facts, "; "));
}

}  // namespace

Checkup check_machine(const std::vector<std::string>& files) {
  Checkup checkup{.machine = probe_machine(files)};
  const Machine& machine = checkup.machine;
  SamplerOptions options{.period = std::chrono::milliseconds(40)};
  for (const GpuFacts& gpu : machine.gpus) options.gpus.push_back(gpu.index);
  Sampler sampler(options);
  checkup.driver = probe_driver();
  checkup.samples = sampler.stop();
  if (checkup.driver.start_error == 0) find_cuda_order(checkup.machine);

  Chain chain = follow_chain(machine, checkup.driver);
  checkup.chain = std::move(chain.links);
  // The test is too light a load to say anything of the CPUs.
  checkup.findings = host_findings(machine, !chain.fault, {});
  if (chain.fault) checkup.findings.push_back(*chain.fault);
  for (const GpuFacts& gpu : machine.gpus) {
    // A card that was not tested has slept, with its link slowed down.
    const bool was_tested = std::ranges::any_of(checkup.driver.tests, [&](const KernelTest& test) {
      return test.failure.empty() && machine.gpu_of(test.device) == &gpu;
    });
    for (Finding& finding : gpu_findings(machine, gpu, was_tested ? checkup.samples : Samples())) {
      if (machine.gpus.size() > 1) finding.title = formatted("GPU {}: {}", gpu.index, finding.title);
      checkup.findings.push_back(std::move(finding));
    }
  }
  rank(checkup.findings);
  return checkup;
}

std::string to_text(const Checkup& checkup) {
  const bool has_card = checkup.chain.front().state != "absent";
  std::string text = (has_card ? chain_text(checkup.chain) : "") + "The machine\n" + host_text(checkup.machine);
  for (const GpuFacts& gpu : checkup.machine.gpus) text += gpu_text(gpu, summarise_gpu(checkup.samples, gpu.index));
  if (!checkup.machine.nvml_failure.empty() && !checkup.driver.tests.empty())
    text += row("NVML", "power, the link and other processes were not checked: " + checkup.machine.nvml_failure);
  if (is_healthy(checkup.findings)) text += "\nNothing is wrong.\n";
  return checkup.findings.empty() ? text : text + "\n" + to_text(checkup.findings);
}

void to_json(Json& json, const Checkup& checkup) {
  json = {{"format", "keelrt-doctor"}, {"version", kDoctorVersion},    {"healthy", is_healthy(checkup.findings)},
          {"chain", checkup.chain},    {"findings", checkup.findings}, {"machine", checkup.machine},
          {"driver", checkup.driver},  {"samples", checkup.samples}};
}

}  // namespace keelrt::diagnose
