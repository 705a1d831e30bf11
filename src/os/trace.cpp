#include "os/trace.h"

#include <nvtx3/nvToolsExt.h>

#include "os/library.h"

namespace keel::os {

bool wants_trace_ranges() {
  static const bool wanted = environment_variable("KEELRT_NVTX") == "1";
  return wanted;
}

TraceRange::TraceRange(const std::string& name) { nvtxRangePushA(name.c_str()); }

TraceRange::~TraceRange() { nvtxRangePop(); }

}  // namespace keel::os
