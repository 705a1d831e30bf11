// An analysed report, in the forms that people and viewers read.
#pragma once

#include "tools/diagnose/explain/report.h"

namespace keelrt::diagnose {

// The inputs, the device, its ceilings and so on, each as a name and a line.
std::vector<std::pair<std::string, std::string>> report_facts(const Report& report);
// For a terminal, with the `most_steps` longest steps.
std::string report_text(const Report& report, size_t most_steps);
// One page that needs no other file and no network.
std::string report_html(const Report& report);
// One run, laid out from the measured times, in the trace event format that Perfetto opens.
Json report_trace(const Report& report);

}  // namespace keelrt::diagnose
