#include "tuning/tuner.h"

#include <array>

namespace keel::tuning {
namespace {

struct Effort {
  size_t most_tactics;
  bool refines;
  double most_seconds;
};

constexpr std::array<Effort, kHighestLevel + 1> kEfforts{
    {{0, false, 0},
     {5, false, 3},
     {12, false, 7},
     {28, true, 14},
     {64, true, 120},
     {kAllTactics, true, std::numeric_limits<double>::infinity()}}};

}  // namespace

Tuner::Tuner(Device& device, Choices& choices, const Records& cached, int level, Listener listener)
    : device_(device),
      choices_(choices),
      cached_(cached),
      level_(level),
      listener_(std::move(listener)),
      workspace_(choices.workspace_limit) {}

bool Tuner::is_known(const Site& site) {
  if (const auto cached = cached_.find(site); cached != cached_.end()) merge(choices_.records, {*cached});
  const auto found = choices_.records.find(site);
  return found != choices_.records.end() && found->second.level >= level_;
}

bool Tuner::may_go_on(double share) {
  if (stopped_) return false;
  const std::chrono::duration<double> spent = std::chrono::steady_clock::now() - start_;
  ran_out_of_time_ = spent.count() > kEfforts.at(level_).most_seconds;
  stopped_ = ran_out_of_time_ || !listener_.on_progress(share);
  return !stopped_;
}

void Tuner::visit(const Plan& plan, const Segment& segment, SymbolValues symbols, std::span<char* const> addresses,
                  Stream& stream) {
  if (!visited_.insert(&segment).second) return;
  const std::vector<Group> groups = groups_of(segment, symbols);
  std::vector<Group> unknown;
  for (const Group& group : groups) {
    if (!is_known(group.site) && level_ > 0 && group.kernel->tactics(symbols, 2).size() > 1) unknown.push_back(group);
  }
  if (!unknown.empty() && may_go_on(0)) {
    SegmentReplay replay(device_, stream, replay_memory_, plan, segment, symbols, addresses);
    const Effort& effort = kEfforts.at(level_);
    const auto go_on = [this](double share) { return may_go_on(share); };
    SearchResult result =
        search_tactics(replay, stream, segment, symbols, unknown,
                       {effort.most_tactics, effort.refines, choices_.workspace_limit, go_on, listener_.on_notice});
    stream.synchronize();
    for (auto& [site, record] : result.records) record.level = level_;
    merge(choices_.records, result.records);
    sites_timed_ += result.records.size();
    tactics_timed_ += result.tactics_timed;
  }
  workspace_.add(groups, symbols, choices_.records);
}

}  // namespace keel::tuning
