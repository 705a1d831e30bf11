// The trace and the performance summary, in the words that scripts look for.
#pragma once

#include "tools/cli/trtexec/queries.h"

namespace keelrt::tools::cli::trtexec {

void print_summary(const Trace& trace, const Timing& timing, const Reports& reports);

}  // namespace keelrt::tools::cli::trtexec
