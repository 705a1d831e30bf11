// Finds the best tactics for the steps of one segment at one size.
//
// There are three rounds: each tactic between its neighbouring steps; the best few in the whole segment; and all the
// winners against all the defaults. A default is only replaced by what beats it beyond noise and writes the same
// results.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "tuning/recorded_kernel.h"
#include "tuning/segment_replay.h"

namespace keel::tuning {

// The steps of a segment that share a site, and so a tactic.
struct Group {
  Site site;
  const RecordedKernel* kernel = nullptr;  // of the first
  std::vector<size_t> steps;
};

// By their first steps.
std::vector<Group> groups_of(const Segment& segment, SymbolValues symbols);

struct SearchOptions {
  size_t most_tactics = 0;  // of each group, in the order of the estimate
  bool refines = false;     // whether there is a second round
  int64_t workspace_limit = kNoLimit;
  FunctionRef<bool(double share)> may_go_on;
  FunctionRef<void(const std::string& message)> notify;
};

struct SearchResult {
  Records records;  // of the groups that were timed before may_go_on() said no
  size_t tactics_timed = 0;
};

SearchResult search_tactics(SegmentReplay& replay, Stream& stream, const Segment& segment, SymbolValues symbols,
                            std::span<const Group> groups, const SearchOptions& options);

}  // namespace keel::tuning
