// Sums up, in one line, the tactics that a build skipped because of the workspace limit.
#pragma once

#include <set>
#include <span>
#include <string>

#include "tuning/tactic_search.h"

namespace keel::tuning {

class WorkspaceReport {
 public:
  explicit WorkspaceReport(int64_t limit) : limit_(limit) {}

  // For the groups of one segment, once they have been tuned, or not.
  void add(std::span<const Group> groups, SymbolValues symbols, const Records& records);
  // Empty if nothing was skipped.
  [[nodiscard]] std::string summary() const;

 private:
  int64_t limit_;
  std::set<Site> counted_;
  int64_t skipped_ = 0;
  int64_t winners_ = 0;
  int64_t most_lost_nanoseconds_ = 0;  // in one segment at one size
  int64_t untimed_ = 0;                // sites with skipped tactics and no record
  int64_t untimed_favourites_ = 0;     // those of them at which the estimate's choice was skipped
  int64_t unavoidable_ = 0;            // sites without any tactic within the limit
  int64_t wanted_ = 0;
};

}  // namespace keel::tuning
