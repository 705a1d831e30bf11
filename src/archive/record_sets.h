// Tuning records on the wire.
#pragma once

#include "archive/container.h"
#include "tuning/records.h"

namespace keel::archive {

// Writes each set as one message of this field.
void write_record_sets(WireWriter& wire, uint64_t field, const tuning::RecordSets& sets);
// Adds the set in one such message.
void read_record_set(std::string_view message, tuning::RecordSets& sets);

// Fails with NotOnnx, as WireReader does, unless the value is from 0 to `most`.
int64_t at_most(int64_t value, int64_t most);

}  // namespace keel::archive
