// Measurements as perf_analyzer's text and CSV, which scripts read.
#pragma once

#include "tools/perf/measure.h"

namespace keelrt::perf {

void print_settings(const Arguments& arguments, const Workload& workload);
void print_heading(Level level);
void print_measurement(const Measurement& result, const Arguments& arguments);
void print_summary(std::span<const Measurement> results, const Arguments& arguments);

// `results` is not empty.
std::string csv_of(std::vector<Measurement> results, const Arguments& arguments);

}  // namespace keelrt::perf
