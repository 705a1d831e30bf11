#include "tools/diagnose/explain/report.h"

#include "base/error.h"
#include "base/scan.h"
#include "base/unicode.h"
#include "tools/diagnose/explain/analysis.h"
#include "tools/diagnose/json_fields.h"
#include "tools/diagnose/wording.h"

namespace keelrt::diagnose {

KEEL_JSON(InputReport, name, dtype, shape)
KEEL_JSON(StepReport, kind, kernel, nodes, op_types, operands, calls, batches, m, n, k, flops, bytes, needed_flops,
          needed_bytes, seconds, least_seconds, bound, roofline_seconds)
KEEL_JSON(CeilingReport, float32_flops_per_second, tf32_flops_per_second, half_flops_per_second, bytes_per_second,
          launch_seconds, round_trip_seconds, pinned_upload_bytes_per_second, pinned_download_bytes_per_second,
          pageable_upload_bytes_per_second, pageable_download_bytes_per_second)
KEEL_JSON(RunTimes, load, first, resident, pageable, pinned, pause, after_pause, best_kernels)
KEEL_JSON(Traits, best_kernels, gpu_was_passed_over, tuned_elsewhere, tuned_for, compiled_for_inputs, weights,
          half_weights, subnormal_weights, initializers_listed_as_inputs, copied_bytes)
KEEL_JSON(Clocks, under_load, most_sm_mhz, idle_sm_mhz, power_limit_watts)
KEEL_JSON(Part, name, seconds)
KEEL_JSON(Report, version, model, inputs, device, device_name, reason, kernels, precision, copies, has_gaps, summary,
          healthy, findings, run_seconds, step_sum_seconds, breakdown, seconds, ceilings, traits, clocks, host,
          machine_findings, steps)

namespace {

template <class... Args>
[[noreturn]] void refuse(std::format_string<const Args&...> pattern, const Args&... args) {
  keel::fail(keel::ErrorCode::InvalidArgument, pattern, args...);
}

Json parse_json(std::string_view text) {
  const auto limit_depth = [](int depth, Json::parse_event_t /*event*/, Json& /*value*/) {
    if (depth > 16) refuse("this JSON is nested too deeply to be a report");
    return true;
  };
  return Json::parse(keel::decode_text(text), limit_depth);
}

// Saved reports of release 0.1.0 have no `op_types`. Their `nodes` has each type in brackets after a quoted name.
std::vector<std::string> op_types_in(std::string_view nodes) {
  constexpr std::string_view kOpening = "\" (";
  std::vector<std::string> types;
  for (size_t start = 0; (start = nodes.find(kOpening)) != std::string_view::npos;) {
    nodes.remove_prefix(start + kOpening.size());
    const size_t end = nodes.find_first_of(")\"");
    if (end != std::string_view::npos && nodes[end] == ')') types.emplace_back(nodes.substr(0, end));
  }
  return types;
}

// Everything else divides by these, or adds them up.
void check_figures(const Report& report) {
  const auto is_sound = [](double figure, double least) { return figure >= least && figure < 1e30; };
  const auto require = [&](double figure, const char* name) {
    if (!is_sound(figure, 1e-30)) refuse("the report's {} is missing or not a positive number", name);
  };
  require(report.seconds.resident, "seconds.resident");
  if (report.copies == "pageable") require(report.seconds.pageable, "seconds.pageable");
  if (report.copies == "pinned") require(report.seconds.pinned, "seconds.pinned");
  if (report.has_gaps) require(report.seconds.after_pause, "seconds.after_pause");
  require(report.ceilings.float32_flops_per_second, "ceilings.float32_flops_per_second");
  require(report.ceilings.bytes_per_second, "ceilings.bytes_per_second");
  require(report.ceilings.launch_seconds, "ceilings.launch_seconds");
  for (size_t index = 0; const StepReport& step : report.steps) {
    ++index;
    if (!is_sound(step.seconds, 0) || !is_sound(step.flops, 0) || !is_sound(step.bytes, 0) ||
        !is_sound(step.judged_flops(), 0) || !is_sound(step.judged_bytes(), 0) || step.calls < 1)
      refuse("step {} of the report has a figure that is out of range", index);
  }
}

}  // namespace

std::vector<InputReport> input_reports(std::span<const TensorView> inputs) {
  std::vector<InputReport> all;
  for (const TensorView& input : inputs)
    all.push_back({std::string(input.name()), to_string(input.dtype()), {input.shape().begin(), input.shape().end()}});
  return all;
}

std::vector<StepReport> step_reports(const KeelrtStepRecords& records) {
  std::vector<StepReport> all;
  for (size_t index = 0; index < records.step_count; ++index) {
    const KeelrtStepRecord& step = records.steps[index];
    all.push_back({step.kind, step.kernel, step.nodes, step.operands, step.calls, step.batches, step.m, step.n, step.k,
                   step.flops, step.bytes, step.seconds, step.least_seconds});
    all.back().needed_flops = records.needs[index].flops;
    all.back().needed_bytes = records.needs[index].bytes;
    for (const KeelrtOrigin& origin : std::span(records.origins[index].items, records.origins[index].count))
      all.back().op_types.emplace_back(origin.op_type);
  }
  return all;
}

std::string to_text(const std::vector<InputReport>& inputs) {
  std::vector<NamedText> shapes;
  for (const InputReport& input : inputs)
    shapes.push_back({input.name, input.shape.empty() ? "scalar" : keel::joined(input.shape, "x")});
  std::vector<std::string> parts;
  for (const auto& [name, shape] : folded(shapes)) parts.push_back(keel::formatted("{} {}", name, shape));
  return parts.empty() ? "no inputs" : keel::joined(parts, ", ");
}

Json report_json(const Report& report) {
  Json json = {{"kind", "explain"}, {"format", kReportFormat}};
  json.update(Json(report));
  return json;
}

bool looks_like_json(std::string_view start) {
  return keel::trimmed(keel::decode_text(start), " \t\r\n").starts_with('{');
}

Report parse_report(std::string_view text) {
  if (!looks_like_json(text)) refuse("this is not JSON; make a report with `keelrt explain MODEL --json`");
  Report report;
  try {
    const Json json = parse_json(text);
    if (json.value("kind", "") != "explain")
      refuse("this JSON is not a measured report; make one with `keelrt explain MODEL --json`");
    if (const int format = json.at("format"); format != kReportFormat)
      refuse("the report has format {}, and this release reads format {}", format, kReportFormat);
    if (!json.contains("steps")) refuse("the report has no steps");
    json.get_to(report);
  } catch (const Json::exception& error) {
    const std::string_view message = error.what();
    refuse("the report is damaged: {}", message.substr(message.find(']') + 2));
  }
  check_figures(report);
  for (StepReport& step : report.steps) {
    if (step.op_types.empty()) step.op_types = op_types_in(step.nodes);
  }
  analyse(report);
  return report;
}

}  // namespace keelrt::diagnose
