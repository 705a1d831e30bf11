// Runs a model in the ways that a report needs.
#pragma once

#include "tools/diagnose/explain/report.h"
#include "tools/diagnose/probe/machine.h"

namespace keelrt::diagnose {

struct MeasureOptions {
  double seconds = 2;  // for the steps and the plain runs; the rest is scaled to it
  std::string copies = "none";
  double gap_seconds = 0;  // between the user's runs
};

struct Subject {
  const Engine& engine;  // has not run yet
  std::string path;
  Options options;  // that it was loaded with
  double load_seconds = 0;
  std::span<const TensorView> inputs;  // on the host
};

// `machine` was probed before the engine was loaded. The report is analysed.
Report measure(const Subject& subject, const Machine& machine, const MeasureOptions& options);

}  // namespace keelrt::diagnose
