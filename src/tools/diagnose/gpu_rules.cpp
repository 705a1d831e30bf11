// The rules of machine_rules.h that concern one card.
#include <algorithm>
#include <cmath>
#include <utility>

#include "base/format.h"
#include "tools/diagnose/machine_rules.h"
#include "tools/diagnose/wording.h"

namespace keelrt::diagnose {
namespace {

using keel::formatted;

struct Card {
  const Machine& machine;
  const GpuFacts& gpu;
  std::span<const Sample> samples;
  GpuSummary load;

  // Below the card's highest clock; 0 if either is unknown.
  [[nodiscard]] double clock_loss() const {
    if (!load.sm_mhz || gpu.max_sm_mhz.value_or(0) <= 0) return 0;
    return std::clamp(1 - (*load.sm_mhz / *gpu.max_sm_mhz), 0.0, 1.0);
  }
  [[nodiscard]] double lost_share() const { return clock_loss() * load.busy_share.value_or(1); }
  [[nodiscard]] std::string clock_text() const {
    if (!load.sm_mhz || !gpu.max_sm_mhz) return {};
    return formatted(" The clock averaged {:.0f} of {} MHz.", *load.sm_mhz, *gpu.max_sm_mhz);
  }
};

std::optional<Finding> power_cap(const Card& card) {
  // Every card gives up some of its highest clock under dense arithmetic.
  constexpr double kUsualLoss = 0.33;
  const double limit = card.gpu.power_limit_watts.value_or(0);
  const double usual = card.gpu.default_power_limit_watts.value_or(0);
  const bool is_lowered = limit > 0 && limit < 0.97 * usual;
  const std::string lowered =
      is_lowered ? formatted(" The limit is {:.0f} W; the default is {:.0f} W.", limit, usual) : "";
  const std::string restore = formatted("Restore it, as root: nvidia-smi -i {} -pl {:.0f}", card.gpu.index, usual);
  if (card.load.power_capped_share >= 0.3 && (is_lowered || card.clock_loss() >= 0.05)) {
    return Finding{"power-cap",
                   is_lowered || card.clock_loss() >= kUsualLoss ? Severity::Slow : Severity::Note,
                   formatted("The {} lowers its clock to stay within its power limit.", card.gpu.name),
                   formatted("The driver gave power as the reason in {} of the samples.{}{}",
                             percent_text(card.load.power_capped_share), card.clock_text(), lowered),
                   is_lowered ? restore
                              : "This is the card's sustained speed; short bursts run faster. A lower precision does "
                                "more work for the same power.",
                   card.lost_share()};
  }
  if (!is_lowered) return std::nullopt;
  const bool was_tried = card.load.busy_share.value_or(0) >= 0.8;
  return Finding{"power-cap", was_tried ? Severity::Note : Severity::Slow,
                 formatted("The {}'s power limit has been lowered.", card.gpu.name),
                 lowered.substr(1) + (was_tried ? " This job stayed below it." : ""), restore};
}

std::optional<Finding> heat(const Card& card) {
  if (card.load.overheated_share < 0.1) return std::nullopt;
  std::string evidence = formatted("The driver gave heat as the reason in {} of the samples.{}",
                                   percent_text(card.load.overheated_share), card.clock_text());
  if (card.load.most_celsius) evidence += formatted(" The chip reached {:.0f} C.", *card.load.most_celsius);
  return Finding{"heat",
                 Severity::Slow,
                 formatted("The {} is too hot, and lowers its clock.", card.gpu.name),
                 evidence,
                 "Improve the airflow and clean the fans. A card without a fan needs a server's forced air.",
                 card.lost_share()};
}

std::optional<Finding> clock_set_low(const Card& card) {
  if (card.load.clock_set_share < 0.5 || card.clock_loss() < 0.25) return std::nullopt;
  return Finding{"clock-set-low",
                 Severity::Slow,
                 formatted("The {}'s clock has been set low.", card.gpu.name),
                 "The driver gave a setting as the reason." + card.clock_text(),
                 formatted("Reset it, as root: nvidia-smi -i {0} -rgc; nvidia-smi -i {0} -rac", card.gpu.index),
                 card.lost_share()};
}

std::string processes_text(const std::vector<GpuProcess>& processes) {
  std::vector<std::string> names;
  for (const GpuProcess& process : std::span(processes).first(std::min<size_t>(processes.size(), 5))) {
    names.push_back(formatted("{} {}", process.name.empty() ? "process" : process.name, process.id));
    if (process.memory_bytes) names.back() += formatted(" with {}", amount_text(*process.memory_bytes, "B"));
  }
  return formatted("It lists {}{}.", keel::joined(names, ", "), processes.size() > names.size() ? " and more" : "");
}

// Processes are counted and not matched, since NVML's numbers for them may be those of another namespace.
bool was_joined(const Card& card, size_t before) {
  int counted = 0;
  int crowded = 0;
  for (const Sample& sample : card.samples) {
    const GpuSample* gpu = sample.gpu(card.gpu.index);
    if (gpu == nullptr || !gpu->process_count || sample.job.gpu_processes <= 0) continue;
    ++counted;
    crowded += std::cmp_greater(*gpu->process_count, before + sample.job.gpu_processes) ? 1 : 0;
  }
  return crowded >= 2 && 2 * crowded >= counted;
}

std::optional<Finding> shared(const Card& card) {
  constexpr const char* kFix =
      "Processes take turns on a GPU. Stop the other one, choose another card with "
      "CUDA_VISIBLE_DEVICES, or share this one through MPS.";
  const std::vector<GpuProcess> others = card.gpu.processes.value_or(std::vector<GpuProcess>());
  const std::string title = formatted("Another process is using the {}.", card.gpu.name);
  if (const int busy = card.gpu.busy_percent.value_or(0); busy >= 2 * kIdleBusyPercent) {
    const std::string who =
        others.empty() ? "It names no process, as is usual in containers and under WSL." : processes_text(others);
    return Finding{"shared-gpu", Severity::Slow,
                   title,        formatted("By NVML it was busy {}% of the time beforehand. {}", busy, who),
                   kFix,         std::min(busy / 100.0, 0.5)};
  }
  if (was_joined(card, others.size()))
    return Finding{"shared-gpu", Severity::Slow, title, "During the run NVML listed processes that were not the job's.",
                   kFix};
  if (others.empty()) return std::nullopt;
  return Finding{"shared-gpu", Severity::Note, formatted("Other processes hold memory on the {}.", card.gpu.name),
                 "NVML did not show it busy beforehand. " + processes_text(others),
                 "They cost no time while they are idle."};
}

std::optional<Finding> partitioned(const Card& card) {
  if (!card.gpu.is_partitioned.value_or(false)) return std::nullopt;
  return Finding{"partitioned-gpu", Severity::Note, formatted("The {} is split by MIG.", card.gpu.name),
                 "A process gets one instance: a part of the multiprocessors and of the bandwidth.",
                 "Expect that part of the whole card's speed."};
}

std::optional<Finding> narrow_link(const Card& card) {
  const double generation = card.load.most_pcie_generation.value_or(0);
  const double width = card.load.most_pcie_width.value_or(0);
  if (generation <= 0 || width <= 0 || card.gpu.max_pcie_generation.value_or(0) <= 0 ||
      card.gpu.max_pcie_width.value_or(0) <= 0) {
    return std::nullopt;
  }
  // Each generation doubles the rate of a lane.
  const double share = std::exp2(generation - *card.gpu.max_pcie_generation) * width / *card.gpu.max_pcie_width;
  if (share > 0.75) return std::nullopt;
  return Finding{"pcie-link", share <= 0.25 ? Severity::Slow : Severity::Note,
                 formatted("The {}'s PCIe link carries {} of what the card can.", card.gpu.name, percent_text(share)),
                 formatted("Under load it was generation {:.0f} x{:.0f}; the card has generation {} x{}.", generation,
                           width, *card.gpu.max_pcie_generation, *card.gpu.max_pcie_width),
                 "It slows only copies between host and GPU. Use a slot with all its lanes, check the riser and the "
                 "firmware's PCIe setting, or send fewer bytes."};
}

std::optional<Finding> memory_spill(const Card& card) {
  const auto total = static_cast<double>(card.gpu.memory_bytes.value_or(0));
  const double used = card.load.most_used_memory_bytes.value_or(0);
  if (card.machine.host.wsl == 0 || total <= 0 || used < 0.96 * total) return std::nullopt;
  return Finding{"memory-spill", Severity::Slow,
                 formatted("The {}'s memory is full, so Windows is probably paging it to host memory.", card.gpu.name),
                 formatted("{} of {} were in use. Under WSL an allocation that does not fit succeeds, and runs at the "
                           "speed of the bus.",
                           amount_text(used, "B"), amount_text(total, "B")),
                 "Lower the batch size or the precision, or close other programs that use the GPU."};
}

}  // namespace

std::vector<Finding> gpu_findings(const Machine& machine, const GpuFacts& gpu, std::span<const Sample> under_load) {
  const Card card{machine, gpu, under_load, summarise_gpu(under_load, gpu.index)};
  std::vector<Finding> findings;
  for (const auto rule : {power_cap, heat, clock_set_low, shared, partitioned, narrow_link, memory_spill}) {
    if (std::optional<Finding> finding = rule(card)) findings.push_back(std::move(*finding));
  }
  return findings;
}

}  // namespace keelrt::diagnose
