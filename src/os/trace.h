// NVTX ranges, which name stretches of work in Nsight Systems and other profilers that load themselves into a process.
#pragma once

#include <string>

namespace keel::os {

// Whether $KEELRT_NVTX was 1 when this was first asked.
bool wants_trace_ranges();

// Does nothing unless a profiler is listening.
class TraceRange {
 public:
  explicit TraceRange(const std::string& name);
  ~TraceRange();
  TraceRange(const TraceRange&) = delete;
  TraceRange& operator=(const TraceRange&) = delete;
};

}  // namespace keel::os
