#include "tuning/tuner.h"

#include <array>

#include "tuning/body_choice.h"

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

SegmentReplay Tuner::replay_of(const Visit& visit, SymbolValues symbols) {
  return {device_, visit.stream, replay_memory_, visit.plan, visit.segment, symbols, visit.addresses};
}

void Tuner::visit(const Plan& plan, const Segment& segment, SymbolValues symbols, std::span<char* const> addresses,
                  Stream& stream) {
  if (!visited_.insert(&segment).second) return;
  const Visit visit{plan, segment, addresses, stream};
  std::vector<int64_t> chosen(symbols.begin(), symbols.end());
  for (const BodyChoice& choice : segment.body_choices) chosen[choice.symbol] = 0;
  tune_kernels(visit, chosen);
  for (const BodyChoice& choice : segment.body_choices) {
    if (segment.steps[choice.step].results.evaluate(chosen) != 0) choose_body(visit, choice, chosen);
  }
  workspace_.add(groups_of(segment, chosen), chosen, choices_.records);
}

void Tuner::choose_body(const Visit& visit, const BodyChoice& choice, std::vector<int64_t>& symbols) {
  const Site site = site_of(choice, visit.segment, symbols);
  std::vector<int64_t> with_body = symbols;
  with_body[choice.symbol] = 1;
  const bool needs_timing = !is_known(site) && level_ > 0;
  if (needs_timing) tune_kernels(visit, with_body);
  if (needs_timing && may_go_on(1)) {
    // Reserving memory for the second replay would move that of the first, so the body's is reserved before both.
    std::ignore = replay_of(visit, with_body);
    SegmentReplay kernel = replay_of(visit, symbols);
    SegmentReplay body = replay_of(visit, with_body);
    Record record = time_against_body(kernel, body);
    visit.stream.synchronize();
    record.level = level_;
    merge(choices_.records, {{site, record}});
    ++sites_timed_;
    tactics_timed_ += 2;
  }
  const auto found = choices_.records.find(site);
  if (found == choices_.records.end() || !found->second.improves) return;
  symbols = std::move(with_body);
  // If the choice came from a cache, so do the tactics of the body's steps.
  if (!needs_timing) tune_kernels(visit, symbols);
}

void Tuner::tune_kernels(const Visit& visit, SymbolValues symbols) {
  const std::vector<Group> groups = groups_of(visit.segment, symbols);
  std::vector<Group> unknown;
  for (const Group& group : groups) {
    if (!is_known(group.site) && level_ > 0 && group.kernel->tactics(symbols, 2).size() > 1) unknown.push_back(group);
  }
  if (!unknown.empty() && may_go_on(0)) {
    SegmentReplay replay = replay_of(visit, symbols);
    const Effort& effort = kEfforts.at(level_);
    const auto go_on = [this](double share) { return may_go_on(share); };
    SearchResult result =
        search_tactics(replay, visit.stream, visit.segment, symbols, unknown,
                       {effort.most_tactics, effort.refines, choices_.workspace_limit, go_on, listener_.on_notice});
    visit.stream.synchronize();
    for (auto& [site, record] : result.records) record.level = level_;
    merge(choices_.records, result.records);
    sites_timed_ += result.records.size();
    tactics_timed_ += result.tactics_timed;
  }
}

}  // namespace keel::tuning
