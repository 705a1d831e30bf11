#include "tools/diagnose/explain/analysis.h"

#include <algorithm>
#include <array>

#include "base/format.h"
#include "tools/diagnose/wording.h"

namespace keelrt::diagnose {
namespace {

using keel::formatted;

constexpr auto kPartLabels = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"arithmetic", "Steps bound by arithmetic"},
    {"memory", "Steps bound by memory"},
    {"launch", "Steps too short to fill the device"},
    {"host", "Host steps and waits"},
    {"copies", "Copies to and from the GPU"},
    {"waking", "Waking after a pause"},
    {"outside", "Outside the steps"},
});

Totals bound_by(const Report& report, std::string_view bound) {
  return total_of(report, [&](const StepReport& step) { return step.bound == bound; });
}

std::vector<Part> break_down(const Report& report) {
  std::vector<Part> parts;
  for (const char* bound : {"arithmetic", "memory", "launch", "host"})
    parts.push_back({bound, bound_by(report, bound).seconds});
  parts.push_back({"copies", report.busy_seconds() - report.seconds.resident});
  parts.push_back({"waking", report.run_seconds - report.busy_seconds()});
  parts.push_back({"outside", report.seconds.resident - report.step_sum_seconds});
  std::erase_if(parts, [](const Part& part) { return part.seconds <= 0; });
  return parts;
}

std::string ceiling_sentence(const Report& report, bool is_memory, const std::string& share) {
  const Totals steps = bound_by(report, is_memory ? "memory" : "arithmetic");
  const double reached = steps.roofline_seconds / steps.seconds;
  const std::string rate = is_memory ? "move " + amount_text(steps.bytes / steps.seconds, "B/s")
                                     : "reach " + amount_text(steps.flops / steps.seconds, "FLOP/s");
  const std::string figures = formatted("{} of the time goes to steps bound by {}, which {}, {} of the ceiling.", share,
                                        is_memory ? "memory" : "arithmetic", rate, percent_text(reached));
  if (reached < 0.35) return "Its kernels limit it more than any ceiling does: " + figures;
  if (!is_memory && reached > 1.05)
    return "Arithmetic limits it most: " + figures + " Winograd's method, which saves multiplications, can pass it.";
  if (is_memory && reached > 1.2) return "It runs from the caches: " + figures;
  return formatted("{} limits it most: {} A {} with more {} alone would not speed those up.",
                   is_memory ? "Memory bandwidth" : "Arithmetic", figures, report.is_gpu() ? "card" : "processor",
                   is_memory ? "FLOP/s" : "memory bandwidth");
}

std::string limit_sentence(const Report& report) {
  const Part& largest = *std::ranges::max_element(report.breakdown, {}, &Part::seconds);
  const std::string share = percent_text(std::min(largest.seconds / report.run_seconds, 1.0));
  if (largest.name == "arithmetic" || largest.name == "memory")
    return ceiling_sentence(report, largest.name == "memory", share);
  if (largest.name == "launch") {
    return formatted(
        "Latency limits it most: {} of the time goes to {} too short to fill the device, which more FLOP/s or "
        "bandwidth would hardly speed up.",
        share, counted(bound_by(report, "launch").calls, "kernel"));
  }
  if (largest.name == "host")
    return formatted("The host limits it most: its steps and waits take {} of the time.", share);
  if (largest.name == "copies") return formatted("Copies limit it most: they take {} of the time.", share);
  if (largest.name == "waking") return formatted("Pauses limit it most: waking up takes {} of the time.", share);
  return formatted("{} of the time is outside its steps, in starting the run, waiting for it, or being interrupted.",
                   share);
}

std::string verdict(const Report& report) {
  if (report.healthy) return "Nothing is wrong.";
  const auto count = static_cast<size_t>(
      std::ranges::count_if(report.findings, [](const Finding& each) { return each.severity != Severity::Note; }));
  return count == 1 ? "One thing can be put right."
                    : formatted("{} things can be put right, the costliest first.", count);
}

}  // namespace

double arithmetic_ceiling(const Report& report, const StepReport& step) {
  const CeilingReport& ceilings = report.ceilings;
  const double plain = ceilings.float32_flops_per_second;
  const double half = std::max(ceilings.half_flops_per_second, plain);
  if (step.operands == "f64") return plain / 2;
  if (step.operands == "f32") return std::max(ceilings.tf32_flops_per_second, plain);
  if (step.operands != "i8") return step.operands.empty() ? plain : half;
  // No probe measures int8 throughput, so this is its nominal ratio to that of floats.
  return (report.kernels.ends_with("vnni") || report.kernels == "amx" ? 4 : 2) * half;
}

void set_roofline(StepReport& step, double flops_per_second, double bytes_per_second, double launch_seconds) {
  const double arithmetic = step.judged_flops() / flops_per_second;
  const double memory = step.judged_bytes() / bytes_per_second;
  step.roofline_seconds = std::max(arithmetic, memory);
  step.bound = arithmetic > memory ? "arithmetic" : "memory";
  // A kernel that loads, computes and stores anything at all takes about four times as long as an empty one.
  const double latency = 4 * launch_seconds * static_cast<double>(step.calls);
  if (step.roofline_seconds < latency && step.seconds < 4 * latency) step.bound = "launch";
  if (!step.is_kernel()) step.bound = "host";
}

Totals total_of(const Report& report, keel::FunctionRef<bool(const StepReport&)> counts) {
  Totals totals;
  for (const StepReport& step : report.steps) {
    if (!counts(step)) continue;
    totals.seconds += step.seconds;
    totals.roofline_seconds += step.roofline_seconds;
    totals.flops += step.judged_flops();
    totals.bytes += step.judged_bytes();
    totals.calls += static_cast<size_t>(step.calls);
    if (totals.longest == nullptr || step.seconds > totals.longest->seconds) totals.longest = &step;
  }
  return totals;
}

std::string_view part_label(std::string_view name) {
  const auto* found = std::ranges::find_if(kPartLabels, [&](const auto& entry) { return entry.first == name; });
  return found != kPartLabels.end() ? found->second : name;
}

void analyse(Report& report) {
  for (StepReport& step : report.steps)
    set_roofline(step, arithmetic_ceiling(report, step), report.ceilings.bytes_per_second,
                 report.ceilings.launch_seconds);
  report.run_seconds = report.has_gaps ? report.seconds.after_pause : report.busy_seconds();
  report.step_sum_seconds = total_of(report, [](const StepReport&) { return true; }).seconds;
  report.breakdown = break_down(report);

  report.findings = report.machine_findings;
  for (const auto& rules : {run_findings, model_findings})
    std::ranges::move(rules(report), back_inserter(report.findings));
  for (Finding& finding : report.findings) finding.lost_share = std::clamp(finding.lost_share, 0.0, 1.0);
  rank(report.findings);
  report.healthy = is_healthy(report.findings);
  // The report may be from another system, with its own kind of path.
  const std::string file_name = report.model.substr(report.model.find_last_of("/\\") + 1);
  report.summary = {formatted("{} takes {} a run in {} on {}.", file_name, duration_text(report.run_seconds),
                              report.precision, report.device_name),
                    limit_sentence(report), verdict(report)};
}

}  // namespace keelrt::diagnose
