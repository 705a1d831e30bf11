// Has each segment that a run meets tuned, unless its sites are on record, within the time that the level allows.
#pragma once

#include <chrono>
#include <functional>
#include <set>
#include <string>

#include "runtime/probe.h"
#include "tuning/segment_replay.h"
#include "tuning/workspace_report.h"

namespace keel::tuning {

struct Listener {
  // Told how much of a segment is done. Returns whether to go on.
  std::function<bool(double share)> on_progress;
  std::function<void(const std::string& message)> on_notice;
};

class Tuner final : public runtime::SegmentProbe {
 public:
  // A record in `cached` is taken instead of timing its site, unless it is of a lower level.
  Tuner(Device& device, Choices& choices, const Records& cached, int level, Listener listener);

  // A segment in a loop is tuned at the first size that it has in each run.
  void begin_run() { visited_.clear(); }
  void visit(const Plan& plan, const Segment& segment, SymbolValues symbols, std::span<char* const> addresses,
             Stream& stream) override;

  [[nodiscard]] bool has_visited() const { return !visited_.empty(); }
  // The listener said so, or the level's time is up.
  [[nodiscard]] bool has_stopped() const { return stopped_; }
  [[nodiscard]] bool ran_out_of_time() const { return ran_out_of_time_; }
  [[nodiscard]] size_t sites_timed() const { return sites_timed_; }
  [[nodiscard]] size_t tactics_timed() const { return tactics_timed_; }
  // One line on what the workspace limit cost; empty if it skipped nothing.
  [[nodiscard]] std::string workspace_summary() const { return workspace_.summary(); }

 private:
  // A segment in the middle of a run.
  struct Visit {
    const Plan& plan;
    const Segment& segment;
    std::span<char* const> addresses;
    Stream& stream;
  };

  [[nodiscard]] SegmentReplay replay_of(const Visit& visit, SymbolValues symbols);
  void tune_kernels(const Visit& visit, SymbolValues symbols);
  // Sets the choice's symbol, which is 0 before.
  void choose_body(const Visit& visit, const BodyChoice& choice, std::vector<int64_t>& symbols);
  [[nodiscard]] bool is_known(const Site& site);
  [[nodiscard]] bool may_go_on(double share);

  Device& device_;
  Choices& choices_;
  const Records& cached_;
  int level_;
  Listener listener_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  ReplayMemory replay_memory_;
  std::set<const Segment*> visited_;
  bool stopped_ = false;
  bool ran_out_of_time_ = false;
  size_t sites_timed_ = 0;
  size_t tactics_timed_ = 0;

  WorkspaceReport workspace_;
};

}  // namespace keel::tuning
