#include "tuning/workspace_report.h"

#include <algorithm>

#include "base/checked.h"

namespace keel::tuning {
namespace {

// Rounded up, so that it can be given as a limit.
std::string size_text(int64_t bytes) {
  if (bytes >= int64_t{10} << 20 || (bytes > 0 && bytes % (1 << 20) == 0))
    return formatted("{} MiB", ceil_div(bytes, 1 << 20));
  if (bytes >= 10 << 10 || (bytes > 0 && bytes % (1 << 10) == 0)) return formatted("{} KiB", ceil_div(bytes, 1 << 10));
  return formatted("{} B", bytes);
}

}  // namespace

void WorkspaceReport::add(std::span<const Group> groups, SymbolValues symbols, const Records& records) {
  if (limit_ == kNoLimit) return;
  int64_t lost = 0;
  for (const Group& group : groups) {
    const auto found = records.find(group.site);
    if (found != records.end()) lost += found->second.lost_nanoseconds * std::ssize(group.steps);
    if (!counted_.insert(group.site).second) continue;
    const Launches all = group.kernel->tactics(symbols, kAllTactics);
    const int64_t over = std::ranges::count_if(all, [&](const auto& each) { return each->workspace_bytes() > limit_; });
    const int64_t unavoidable = over == std::ssize(all) ? 1 : 0;
    unavoidable_ += unavoidable;
    if (found != records.end()) {
      skipped_ += found->second.skipped;
      winners_ += found->second.lost_nanoseconds > 0 ? 1 : 0;
      wanted_ = std::max(wanted_, found->second.wanted_workspace);
    } else if (over > unavoidable) {
      skipped_ += over - unavoidable;
      ++untimed_;
      if (group.kernel->default_among(all) == 0) continue;
      ++untimed_favourites_;
      wanted_ = std::max(wanted_, all.front()->workspace_bytes());
    }
  }
  most_lost_nanoseconds_ = std::max(most_lost_nanoseconds_, lost);
}

std::string WorkspaceReport::summary() const {
  if (skipped_ == 0 && unavoidable_ == 0) return {};
  std::vector<std::string> parts{formatted("the workspace limit of {} skipped {} tactic{}", size_text(limit_), skipped_,
                                           skipped_ == 1 ? "" : "s")};
  if (winners_ > 0) {
    parts.push_back(
        formatted("{} would have won, saving up to {:.1f} us a run", winners_, most_lost_nanoseconds_ / 1e3));
  }
  if (untimed_favourites_ > 0)
    parts.push_back(formatted("{} would have been chosen by the estimate", untimed_favourites_));
  if (wanted_ > 0) {
    parts.push_back(formatted("raise it to {} to lose nothing", size_text(wanted_)));
  } else if (skipped_ > 0) {
    parts.emplace_back(untimed_ > 0 ? "keep it, since none would have been chosen"
                                    : "keep it, since none would have been faster");
  }
  if (unavoidable_ > 0)
    parts.push_back(formatted("allow room for the kernels that cannot keep to it: {}", unavoidable_));
  return joined(parts, "; ");
}

}  // namespace keel::tuning
