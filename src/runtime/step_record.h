// The work of a step as numbers, for explaining and predicting its time. KeelrtStepRecord describes the fields.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "plan/plan.h"

namespace keel::runtime {

struct StepRecord {
  const char* kind = "";
  std::string kernel;
  std::vector<Origin> origins;
  const char* operands = "";
  int64_t calls = 1;
  int64_t batches = 0, m = 0, n = 0, k = 0;
  double flops = 0;
  double bytes = 0;
  double seconds = 0;
  double least_seconds = 0;
};

// Of one call, without a kernel or a time.
StepRecord record_of(const Step& step, SymbolValues symbols);
// What the host does after the segment's steps.
StepRecord record_of_ending(const Segment& segment);

struct PlannedSteps {
  std::vector<StepRecord> steps;
  size_t unknown = 0;       // those whose sizes, or whether they run, only the data can tell
  int64_t least_bytes = 0;  // of memory, leaving out nested plans and workspaces
};

// For a plan whose inputs have fixed sizes.
PlannedSteps planned_steps(const Plan& plan);

}  // namespace keel::runtime
