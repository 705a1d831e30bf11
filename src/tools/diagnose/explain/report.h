// All that `keelrt explain` knows about one model on one device. Its JSON has the same names, and
// docs/reference/explain.md describes them. Within one format, keys are only ever added.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "keelrt/explain.h"
#include "keelrt/keelrt.hpp"
#include "tools/diagnose/finding.h"
#include "tools/diagnose/probe/samples.h"

namespace keelrt::diagnose {

constexpr int kReportFormat = 1;

struct InputReport {
  std::string name;
  std::string dtype;
  std::vector<int64_t> shape;

  bool operator==(const InputReport&) const = default;
};

// As KeelrtStepRecord.
struct StepReport {
  std::string kind;
  std::string kernel;
  std::string nodes;
  std::string operands;
  int64_t calls = 1;
  int64_t batches = 0, m = 0, n = 0, k = 0;
  double flops = 0;
  double bytes = 0;
  double seconds = 0;
  double least_seconds = 0;
  std::vector<std::string> op_types;  // of each of its nodes
  // As KeelrtNeededWork. Reports of release 0.1.0 have neither, and then the step's own work stands in.
  std::optional<double> needed_flops;
  std::optional<double> needed_bytes;
  // From analyse().
  std::string bound;            // "arithmetic", "memory", "launch" or "host"
  double roofline_seconds = 0;  // what its needed arithmetic or bytes take at the ceiling, whichever is longer

  [[nodiscard]] double judged_flops() const { return needed_flops.value_or(flops); }
  [[nodiscard]] double judged_bytes() const { return needed_bytes.value_or(bytes); }
  // A composite's own count is that of its body, which its kernel does not run.
  [[nodiscard]] bool does_excess_arithmetic() const { return kind != "selection" && flops > judged_flops(); }
  [[nodiscard]] bool does_excess_work() const { return does_excess_arithmetic() || bytes > judged_bytes(); }
  [[nodiscard]] bool is_kernel() const { return kind != "host" && kind != "wait" && kind != "control"; }
};

// As KeelrtDeviceLimits.
struct CeilingReport {
  double float32_flops_per_second = 0;
  double tf32_flops_per_second = 0;
  double half_flops_per_second = 0;
  double bytes_per_second = 0;
  double launch_seconds = 0;
  double round_trip_seconds = 0;
  double pinned_upload_bytes_per_second = 0;
  double pinned_download_bytes_per_second = 0;
  double pageable_upload_bytes_per_second = 0;
  double pageable_download_bytes_per_second = 0;
};

// Medians of runs that were not profiled, by the wall clock. One that was not measured is 0.
struct RunTimes {
  double load = 0;
  double first = 0;
  double resident = 0;      // back to back, with inputs and outputs on the device
  double pageable = 0;      // with them in ordinary host memory
  double pinned = 0;        // in pinned host memory
  double pause = 0;         // not a run: how long the device was left idle before each of the next
  double after_pause = 0;   // with the tensors where Report::copies says
  double best_kernels = 0;  // resident, had no kernels been forced
};

struct Traits {
  std::string best_kernels;
  bool gpu_was_passed_over = false;
  bool tuned_elsewhere = false;
  std::string tuned_for;  // the shapes, if these inputs are far from them
  bool compiled_for_inputs = false;
  int64_t weights = 0;
  int64_t half_weights = 0;
  int64_t subnormal_weights = 0;
  int64_t initializers_listed_as_inputs = 0;
  double copied_bytes = 0;  // of the inputs and outputs
};

struct Clocks {
  std::optional<GpuSummary> under_load;
  std::optional<int> most_sm_mhz;  // that was seen
  std::optional<int> idle_sm_mhz;  // at the end of a pause
  std::optional<double> power_limit_watts;
};

// A share of a run's time.
struct Part {
  std::string name;
  double seconds = 0;
};

struct Report {
  std::string version;
  std::string model;
  std::vector<InputReport> inputs;
  std::string device;
  std::string device_name;
  std::string reason;
  std::string kernels;
  std::string precision;
  std::string copies = "none";  // or "pageable" or "pinned": how the user's runs get their tensors
  bool has_gaps = false;        // whether the user's runs come after pauses
  CeilingReport ceilings;
  RunTimes seconds;
  Traits traits;
  Clocks clocks;
  HostSummary host;
  std::vector<Finding> machine_findings;
  std::vector<StepReport> steps;

  // From analyse().
  double run_seconds = 0;  // as the user runs it
  double step_sum_seconds = 0;
  std::vector<Part> breakdown;
  std::vector<Finding> findings;
  bool healthy = true;
  std::vector<std::string> summary;

  [[nodiscard]] bool is_gpu() const { return device != "cpu"; }
  // Of a run without a pause before it. Only noise can make copies seem to save time.
  [[nodiscard]] double busy_seconds() const {
    return std::max(seconds.resident, copies == "pageable" ? seconds.pageable
                                      : copies == "pinned" ? seconds.pinned
                                                           : 0);
  }
};

std::vector<InputReport> input_reports(std::span<const TensorView> inputs);
std::vector<StepReport> step_reports(const KeelrtStepRecords& records);
// "x 1x3x224x224, mask 1x128".
std::string to_text(const std::vector<InputReport>& inputs);

void to_json(Json& json, const InputReport& input);
void to_json(Json& json, const StepReport& step);
Json report_json(const Report& report);
// Whether a file that starts so is JSON, and therefore no model.
bool looks_like_json(std::string_view start);
// Reads the measurements, and analyses them anew. Fails, naming the fault, unless it is a report of a known format.
Report parse_report(std::string_view text);

}  // namespace keelrt::diagnose
