// The causes that lie in the model and in the kernels that it gets.
#include <algorithm>

#include "base/format.h"
#include "nvidia/architectures.h"
#include "tools/diagnose/explain/advice.h"
#include "tools/diagnose/explain/analysis.h"
#include "tools/diagnose/wording.h"

namespace keelrt::diagnose {
namespace {

using keel::formatted;
using Found = std::optional<Finding>;

std::string longest_text(const Totals& totals) {
  const StepReport& step = *totals.longest;
  return formatted("The longest is {} ({}){}.", step.kernel, duration_text(step.seconds),
                   step.nodes.empty() ? "" : ", for " + shortened(step.nodes, 160));
}

Found host_steps(const Report& report) {
  const Totals steps = total_of(report, [](const StepReport& step) { return step.kind == "host"; });
  if (steps.seconds < 0.2 * report.run_seconds) return {};
  return Finding{"host-steps",
                 Severity::Slow,
                 report.is_gpu() ? "Some of the work is done on the host, and the GPU waits for them."
                                 : "Some of the work is done outside the kernels, on the host.",
                 formatted("{} took {}, copies included. {}", counted(steps.calls, "host step"),
                           duration_text(steps.seconds), longest_text(steps)),
                 advice_for_host_step(*steps.longest),
                 steps.seconds / report.run_seconds};
}

Found waits(const Report& report) {
  const Totals steps = total_of(report, [](const StepReport& step) { return step.kind == "wait"; });
  if (!report.is_gpu() || steps.seconds < 0.2 * report.run_seconds) return {};
  return Finding{
      "mid-run-waits",
      Severity::Slow,
      "The host must wait in mid-run for sizes and conditions that the GPU computes.",
      formatted("{} took {}. {}", counted(steps.calls, "wait"), duration_text(steps.seconds), longest_text(steps)),
      "Replace NonZero, boolean indexing, If and Loop by masks or a TopK of fixed size, or move them to "
      "the model's end.",
      steps.seconds / report.run_seconds};
}

Found small_kernels(const Report& report) {
  const Totals steps = total_of(report, [](const StepReport& step) { return step.bound == "launch"; });
  if (steps.calls < 16 || steps.seconds < 0.5 * report.run_seconds) return {};
  return Finding{"small-kernels", Severity::Note, "The device has room for more work than these inputs give it.",
                 formatted("{} took {} for work that needs {} at the ceilings.", counted(steps.calls, "kernel"),
                           duration_text(steps.seconds), duration_text(steps.roofline_seconds)),
                 "For more results a second, use a larger batch or run several requests at once."};
}

// The steps and the runs are timed apart, so a small remainder is only noise.
Found outside_steps(const Report& report) {
  const double outside = report.seconds.resident - report.step_sum_seconds;
  if (outside < std::max(0.3 * report.run_seconds, 1e-3)) return {};
  // A busy or throttled machine interrupts whole runs more often than single steps, and has its own finding.
  if (!is_healthy(report.machine_findings)) return {};
  return Finding{
      "outside-steps",
      Severity::Slow,
      "Much of each run is in none of its steps.",
      formatted("A run takes {}, and its steps {}.", duration_text(report.seconds.resident),
                duration_text(report.step_sum_seconds)),
      "Measure again with nothing else running. If this stays, report it to KeelRT, with the output of --json.",
      outside / report.run_seconds};
}

bool is_far_from_roofline(const Report& report, const StepReport& step) {
  // A CPU leaves shorter steps to one thread, which cannot reach the ceiling of all.
  const double shortest = report.is_gpu() ? 0 : 100e-6;
  const auto calls = static_cast<double>(step.calls);
  return step.is_kernel() && step.least_seconds > shortest * calls &&
         step.least_seconds > 10 * (step.roofline_seconds + (calls * report.ceilings.launch_seconds));
}

// One operator's steps may be of both kinds, so they reach the threshold together, and the larger kind is the cause.
Found far_from_roofline(const Report& report) {
  const auto is_far = [&](const StepReport& step) { return is_far_from_roofline(report, step); };
  const Totals steps = total_of(report, is_far);
  if (steps.seconds < 0.2 * report.run_seconds) return {};
  const Totals excess =
      total_of(report, [&](const StepReport& step) { return is_far(step) && step.does_excess_work(); });
  const bool is_excess = 2 * excess.seconds > steps.seconds;
  std::string evidence = formatted("{} took {} for work that needs {} at the ceilings. {}",
                                   counted(steps.calls, "kernel"), duration_text(steps.seconds),
                                   duration_text(steps.roofline_seconds), longest_text(is_excess ? excess : steps));
  const StepReport& longest = *(is_excess ? excess : steps).longest;
  if (is_excess && longest.does_excess_arithmetic()) {
    evidence += formatted(" It does {} where {} would do.", amount_text(longest.flops, "FLOP"),
                          amount_text(longest.judged_flops(), "FLOP"));
  } else if (is_excess) {
    evidence += formatted(" It moves {} where {} would do.", amount_text(longest.bytes, "B"),
                          amount_text(longest.judged_bytes(), "B"));
  }
  return Finding{is_excess ? "excess-work" : "poor-kernel",
                 Severity::Slow,
                 is_excess ? "Some steps do far more work than their operators need."
                           : "Some steps reach less than a tenth of their roofline.",
                 evidence,
                 advice_for_kernel(longest, report.is_gpu()),
                 (steps.seconds - steps.roofline_seconds) / report.run_seconds};
}

bool quantises(const StepReport& step) {
  return std::ranges::any_of(step.op_types, [](std::string_view type) {
    return type.ends_with("uantizeLinear") || type.ends_with("Integer") || type.starts_with("QLinear") ||
           type == "QGemm";
  });
}

Found quantisation(const Report& report) {
  const Totals steps = total_of(report, [](const StepReport& step) {
    return step.operands != "i8" && step.kind != "depthwise" && quantises(step);
  });
  if (steps.seconds < 0.5 * report.run_seconds) return {};
  const Totals integer = total_of(report, [](const StepReport& step) { return step.operands == "i8"; });
  return Finding{
      "quantisation-overhead",
      Severity::Slow,
      "The model is quantised, but spends most of its time converting numbers or computing in floats.",
      formatted("That took {} in {}, and 8-bit products {}. {}", duration_text(steps.seconds),
                counted(steps.calls, "step"), duration_text(integer.seconds), longest_text(steps)),
      "Quantise statically, with symmetric weights and a pair of Q and DQ nodes on both inputs of each product. Then "
      "compare it with the float model: `keelrt compare`.",
      steps.seconds / report.run_seconds};
}

Found half_without_arithmetic(const Report& report) {
  const bool has_halves = 2 * report.traits.half_weights > report.traits.weights || report.precision == "fp16";
  const std::optional<keel::nvidia::Tier> tier = keel::nvidia::tier_named(report.traits.best_kernels);
  const bool widens = !report.is_gpu() || (tier && !tier_facts(*tier).has_tensor_cores);
  if (!has_halves || !widens) return {};
  return Finding{"no-half-arithmetic", Severity::Note, "This device gains no arithmetic from 16-bit floats.",
                 formatted("{} widens them and computes in float32.", report.device_name),
                 report.is_gpu() ? "They still halve the bytes that are moved. Time fp32 too, which is more exact."
                                 : "The float32 model is as fast here, and more exact."};
}

Found subnormals(const Report& report) {
  const Traits& traits = report.traits;
  if (report.is_gpu() || traits.subnormal_weights == 0 || traits.subnormal_weights < traits.weights / 100) return {};
  return Finding{"subnormal-weights", Severity::Note, "Many weights are subnormal numbers.",
                 formatted("About {} of {} are. Products treat them as zero, but some other steps do not, and some "
                           "processors are many times slower on them.",
                           traits.subnormal_weights, traits.weights),
                 "Set weights of a size under 1e-38 to zero before exporting."};
}

Found weights_as_inputs(const Report& report) {
  const int64_t count = report.traits.initializers_listed_as_inputs;
  if (count <= 0) return {};
  return Finding{
      "weights-as-inputs", Severity::Note, "The model lists weights among its inputs.",
      formatted("That holds for {}. They are compiled in as constants, but a run that gives one compiles the "
                "model again.",
                counted(static_cast<size_t>(count), "initializer")),
      "Leave them out of each run, or export with keep_initializers_as_inputs=False."};
}

Found idle_tensor_cores(const Report& report) {
  const CeilingReport& ceilings = report.ceilings;
  const Totals steps =
      total_of(report, [](const StepReport& step) { return step.operands == "f32" && step.bound == "arithmetic"; });
  if (report.precision != "fp32" || ceilings.half_flops_per_second < 1.5 * ceilings.float32_flops_per_second ||
      steps.seconds < 0.5 * report.run_seconds)
    return {};
  return Finding{"full-precision", Severity::Note, "True float32 arithmetic takes most of the time.",
                 formatted("This card reaches {} in fp32 and {} in fp16.",
                           amount_text(ceilings.float32_flops_per_second, "FLOP/s"),
                           amount_text(ceilings.half_flops_per_second, "FLOP/s")),
                 "Try --precision fp16, and check the answers with `keelrt verify`."};
}

}  // namespace

std::vector<Finding> model_findings(const Report& report) {
  std::vector<Finding> findings;
  for (const auto& rule : {host_steps, waits, outside_steps, small_kernels, far_from_roofline, quantisation,
                           idle_tensor_cores, half_without_arithmetic, subnormals, weights_as_inputs}) {
    if (Found found = rule(report)) findings.push_back(std::move(*found));
  }
  return findings;
}

}  // namespace keelrt::diagnose
