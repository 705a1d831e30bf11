#include "archive/record_sets.h"

#include "onnx/format/wire.h"

namespace keel::archive {
namespace {

using onnx::WireReader;
using tuning::kNoLimit;

// Far above any real count or time, and far from overflowing when summed.
constexpr int64_t kMostCounted = int64_t{1} << 40;

std::pair<tuning::Site, tuning::Record> read_record(std::string_view message) {
  tuning::Site site;
  tuning::Record record;
  for (WireReader wire(message); wire.next();) {
    switch (wire.field()) {
      case 1: site.operation = static_cast<uint64_t>(wire.integer()); break;
      case 2: site.work = at_most(wire.integer(), kNoLimit); break;
      case 3: site.results = at_most(wire.integer(), kNoLimit); break;
      case 4: record.tactic = wire.bytes(); break;
      case 5: record.rank = at_most(wire.integer(), kMostCounted); break;
      case 6: record.improves = wire.integer() != 0; break;
      case 7: record.level = static_cast<int>(at_most(wire.integer(), tuning::kHighestLevel)); break;
      case 8: record.skipped = at_most(wire.integer(), kMostCounted); break;
      case 9: record.lost_nanoseconds = at_most(wire.integer(), kMostCounted); break;
      case 10: record.wanted_workspace = at_most(wire.integer(), kNoLimit / 2); break;
      default: break;
    }
  }
  return {site, std::move(record)};
}

}  // namespace

int64_t at_most(int64_t value, int64_t most) {
  if (value < 0 || value > most) fail(ErrorCode::NotOnnx, "it holds the number {} where at most {} fits", value, most);
  return value;
}

void write_record_sets(WireWriter& wire, uint64_t field, const tuning::RecordSets& sets) {
  for (const auto& [conditions, records] : sets) {
    WireWriter set;
    set.bytes(1, conditions.device).bytes(2, conditions.kernels).bytes(3, conditions.precision);
    set.bytes(4, conditions.release).integer(5, conditions.workspace_limit);
    for (const auto& [site, record] : records) {
      WireWriter entry;
      entry.integer(1, static_cast<int64_t>(site.operation)).integer(2, site.work).integer(3, site.results);
      entry.bytes(4, record.tactic)
          .integer(5, record.rank)
          .integer(6, record.improves ? 1 : 0)
          .integer(7, record.level);
      entry.integer(8, record.skipped).integer(9, record.lost_nanoseconds).integer(10, record.wanted_workspace);
      set.message(6, entry);
    }
    wire.message(field, set);
  }
}

void read_record_set(std::string_view message, tuning::RecordSets& sets) {
  tuning::Conditions conditions;
  tuning::Records records;
  for (WireReader wire(message); wire.next();) {
    switch (wire.field()) {
      case 1: conditions.device = wire.bytes(); break;
      case 2: conditions.kernels = wire.bytes(); break;
      case 3: conditions.precision = wire.bytes(); break;
      case 4: conditions.release = wire.bytes(); break;
      case 5: conditions.workspace_limit = at_most(wire.integer(), kNoLimit); break;
      case 6: records.insert(read_record(wire.bytes())); break;
      default: break;
    }
  }
  tuning::merge(sets[conditions], records);
}

}  // namespace keel::archive
