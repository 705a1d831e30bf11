// A composite's kernel against its own body, as one more pair of tactics. The choice has a site of its own, since the
// kernel's tactics and those of the body's steps have theirs.
#pragma once

#include <memory>

#include "tuning/records.h"
#include "tuning/segment_replay.h"

namespace keel::tuning {

Site site_of(const BodyChoice& choice, const Segment& segment, SymbolValues symbols);

// Makes the choice take the body at the sizes for which a record says so.
void follow(BodyChoice& choice, const Segment& segment, std::shared_ptr<const Choices> choices);

// Times the whole segment each way. The replays share their memory, so neither may need more of it than it has.
Record time_against_body(SegmentReplay& with_kernel, SegmentReplay& with_body);

}  // namespace keel::tuning
