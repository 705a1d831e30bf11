// From a report's measurements to what they mean.
#pragma once

#include "base/function_ref.h"
#include "tools/diagnose/explain/report.h"

namespace keelrt::diagnose {

// Fills in the steps' bounds, the breakdown, the findings and the summary.
void analyse(Report& report);

// The ceiling of the arithmetic that the step does, in operations a second.
double arithmetic_ceiling(const Report& report, const StepReport& step);

// Sets its `roofline_seconds` and its `bound`, under these ceilings.
void set_roofline(StepReport& step, double flops_per_second, double bytes_per_second, double launch_seconds);

// Its work is what the operators need.
struct Totals {
  double seconds = 0;
  double roofline_seconds = 0;
  double flops = 0;
  double bytes = 0;
  size_t calls = 0;
  const StepReport* longest = nullptr;
};

Totals total_of(const Report& report, keel::FunctionRef<bool(const StepReport&)> counts);

// The findings that need a run of the model. The steps' bounds and the run's time have been filled in.
std::vector<Finding> run_findings(const Report& report);
std::vector<Finding> model_findings(const Report& report);

// What a Part's name stands for, in a few words.
std::string_view part_label(std::string_view name);

}  // namespace keelrt::diagnose
