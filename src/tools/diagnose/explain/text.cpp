#include <algorithm>
#include <cmath>

#include "base/format.h"
#include "tools/diagnose/explain/analysis.h"
#include "tools/diagnose/explain/output.h"
#include "tools/diagnose/wording.h"

namespace keelrt::diagnose {
namespace {

using keel::formatted;
using keel::joined;

// Leaves out the figures that were not measured.
class Figures {
 public:
  Figures& add(double figure, const std::string& text) {
    if (figure > 0) parts_.push_back(text);
    return *this;
  }
  Figures& time(std::string_view name, double seconds) {
    return add(seconds, formatted("{} {}", name, duration_text(seconds)));
  }
  Figures& rate(std::string_view name, double rate, std::string_view unit) {
    return add(rate, formatted("{} {}", name, amount_text(rate, unit)));
  }
  [[nodiscard]] std::string text() const { return joined(parts_, ", "); }

 private:
  std::vector<std::string> parts_;
};

std::string clocks_text(const Clocks& clocks) {
  if (!clocks.under_load) return {};
  const GpuSummary& gpu = *clocks.under_load;
  Figures figures;
  const auto add = [&](const std::optional<double>& figure, std::string_view before, std::string_view after) {
    if (figure) figures.add(1, formatted("{}{:.0f}{}", before, *figure, after));
  };
  add(gpu.sm_mhz, "clock ", " MHz");
  add(gpu.memory_mhz, "memory ", " MHz");
  add(gpu.watts, "", clocks.power_limit_watts ? formatted(" of {:.0f} W", *clocks.power_limit_watts) : " W");
  add(gpu.most_celsius, "", " C");
  for (const auto& [share, reason] :
       {std::pair(gpu.power_capped_share, "power"), {gpu.overheated_share, "heat"}, {gpu.clock_set_share, "a setting"}})
    figures.add(share, formatted("slowed by {} {} of the time", reason, percent_text(share)));
  return figures.text();
}

std::string breakdown_text(const Report& report) {
  constexpr double kBarWidth = 40;
  std::string text = "Where the time goes\n";
  for (const auto& [name, seconds] : report.breakdown) {
    const double share = seconds / report.run_seconds;
    const auto bar = static_cast<size_t>(std::lround(std::min(share, 1.0) * kBarWidth));
    text += formatted("  {:35}{:>9}{:>6}{}{}\n", part_label(name), duration_text(seconds), percent_text(share),
                      bar > 0 ? "  " : "", std::string(bar, '#'));
  }
  return text;
}

std::string steps_text(const Report& report, size_t most) {
  std::vector<const StepReport*> steps;
  for (const StepReport& step : report.steps) steps.push_back(&step);
  if (steps.size() > most) {
    std::ranges::stable_sort(steps, std::greater(), &StepReport::seconds);
    steps.resize(most);
  }
  if (steps.empty()) return {};
  size_t width = 6;
  for (const StepReport* step : steps) width = std::max(width, step->kernel.size());
  std::string text = steps.size() < report.steps.size()
                         ? formatted("\nThe {} longest of {} steps\n", steps.size(), report.steps.size())
                         : "\nSteps, in order\n";
  text += formatted("{:>9} {:>6} {:>11} {:>8}  {:10} {:>8}  {:{}}  nodes\n", "time", "share", "arithmetic", "memory",
                    "bound", "roofline", "kernel", width);
  for (const StepReport* step : steps) {
    const bool has_roofline = step->is_kernel() && step->seconds > 0;
    text += formatted("{:>9} {:5.1f}% {:>11} {:>8}  {:10} {:>8}  {:{}}  {}{}\n", duration_text(step->seconds),
                      100 * step->seconds / report.run_seconds, amount_text(step->judged_flops(), "FLOP"),
                      amount_text(step->judged_bytes(), "B"), step->bound,
                      has_roofline ? percent_text(step->roofline_seconds / step->seconds) : "", printable(step->kernel),
                      width, step->calls > 1 ? formatted("{} times: ", step->calls) : "",
                      printable(shortened(step->nodes, 60)));
  }
  const auto passes_roofline = [](const StepReport* step) {
    return step->is_kernel() && step->roofline_seconds > step->seconds;
  };
  if (std::ranges::any_of(steps, passes_roofline))
    text += "A step passes 100% if its data is in a cache, or if it saves work, as Winograd's method does.\n";
  return text;
}

}  // namespace

std::vector<std::pair<std::string, std::string>> report_facts(const Report& report) {
  const CeilingReport& limit = report.ceilings;
  const RunTimes& times = report.seconds;
  std::vector<std::pair<std::string, std::string>> facts{
      {"Inputs", to_text(report.inputs)},
      {"Device", formatted("{}: {}; {} kernels", report.device, report.device_name, report.kernels)},
      {"Ceilings", Figures()
                       .rate("fp32", limit.float32_flops_per_second, "FLOP/s")
                       .rate("tf32", limit.tf32_flops_per_second, "FLOP/s")
                       .rate("fp16", limit.half_flops_per_second, "FLOP/s")
                       .rate("memory", limit.bytes_per_second, "B/s")
                       .time("launch", limit.launch_seconds)
                       .time("launch and wait", report.is_gpu() ? limit.round_trip_seconds : 0)
                       .text()},
      {"Copies", Figures()
                     .rate("pinned up", limit.pinned_upload_bytes_per_second, "B/s")
                     .rate("down", limit.pinned_download_bytes_per_second, "B/s")
                     .rate("pageable up", limit.pageable_upload_bytes_per_second, "B/s")
                     .rate("down", limit.pageable_download_bytes_per_second, "B/s")
                     .text()},
      {"Under load", clocks_text(report.clocks)},
      {"Runs", Figures()
                   .time("load", times.load)
                   .time("first", times.first)
                   .time("steady", times.resident)
                   .time("from pinned memory", times.pinned)
                   .time("from pageable memory", times.pageable)
                   .time(formatted("after {} idle", duration_text(times.pause)), times.after_pause)
                   .text()},
      {"Check",
       formatted("the steps sum to {}, {} of a steady run that was not profiled",
                 duration_text(report.step_sum_seconds), percent_text(report.step_sum_seconds / times.resident))}};
  std::erase_if(facts, [](const auto& fact) { return fact.second.empty(); });
  return facts;
}

std::string report_text(const Report& report, size_t most_steps) {
  std::string text = paragraph(joined(report.summary, " ")) + "\n";
  if (!report.findings.empty()) text += to_text(report.findings, report.run_seconds) + "\n";
  text += breakdown_text(report) + "\n";
  for (const auto& [name, fact] : report_facts(report)) text += paragraph(fact, formatted("{:12}", name));
  return text + steps_text(report, most_steps);
}

}  // namespace keelrt::diagnose
