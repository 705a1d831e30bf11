// What a user can do about one slow step, by the operators that it came from.
#pragma once

#include "tools/diagnose/explain/report.h"

namespace keelrt::diagnose {

// For a kernel that is far from its roofline.
std::string advice_for_kernel(const StepReport& step, bool is_on_gpu);
std::string advice_for_host_step(const StepReport& step);

}  // namespace keelrt::diagnose
