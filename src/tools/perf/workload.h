// From the flags and the model to the requests that are sent.
#pragma once

#include "tools/perf/served_model.h"

namespace keelrt::perf {

Workload workload_for(const ServedModel& model, const RequestArguments& arguments, bool is_http);

}  // namespace keelrt::perf
