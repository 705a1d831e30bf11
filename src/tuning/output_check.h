// Compares what a tactic writes with what the default writes.
#pragma once

#include "tuning/segment_replay.h"

namespace keel::tuning {

// Whether `candidate` writes what `baseline` does, but for rounding. Of a large output, parts that are spread from its
// first element to its last are compared. The steps before must have run; this one's results are left as `baseline`'s.
bool writes_the_same(SegmentReplay& replay, Stream& stream, size_t step, Launch& baseline, Launch& candidate);

}  // namespace keel::tuning
