#include "tuning/tactic_search.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <deque>
#include <map>

#include "base/notice.h"
#include "tuning/output_check.h"

namespace keel::tuning {
namespace {

constexpr size_t kFinalists = 4;
// A tactic that is this much slower than the first round's winner is not timed again.
constexpr double kClearLoss = 1.06;
// In a longer segment, the second round is only for groups that take a fair share of it.
constexpr double kShortSegmentSeconds = 1.2e-3;
constexpr double kFairShare = 0.1;
constexpr double kFirstRoundShare = 0.6;  // of the progress

struct Tactic {
  std::string name;
  int64_t rank = 0;
};

struct Candidate {
  Tactic tactic;
  int64_t workspace = 0;
  Trial trial;
};

struct Outcome {
  const Group* group = nullptr;
  Record record;
  Tactic baseline;
  Tactic chosen;
  std::vector<Tactic> runners_up;
  double seconds = 0;  // of one step with its neighbours

  [[nodiscard]] bool improves() const { return chosen.name != baseline.name; }
};

class TacticSearch {
 public:
  TacticSearch(SegmentReplay& replay, Stream& stream, const Segment& segment, SymbolValues symbols,
               const SearchOptions& options)
      : replay_(replay),
        stream_(stream),
        segment_(segment),
        symbols_(symbols),
        options_(options),
        launches_(replay.launches()) {}

  SearchResult run(std::span<const Group> groups) {
    // Start from the defaults, although a record from a nearby size may have bound another tactic.
    for (const Group& group : groups) {
      for (const size_t step : group.steps) set_launch(launches_, step, kernel(step).bind_default(symbols_));
    }
    defaults_ = launches_;
    time_each_step(groups);
    if (options_.refines) refine();
    check_outputs();
    confirm();
    for (Outcome& outcome : outcomes_) {
      outcome.record.tactic = outcome.chosen.name;
      outcome.record.rank = outcome.chosen.rank;
      outcome.record.improves = outcome.improves();
      result_.records[outcome.group->site] = outcome.record;
    }
    return std::move(result_);
  }

 private:
  [[nodiscard]] const RecordedKernel& kernel(size_t step) const {
    return static_cast<const RecordedKernel&>(*segment_.steps[step].kernel);
  }

  void set_launch(StepLaunches& launches, size_t step, std::shared_ptr<Launch> launch) {
    replay_.make_room(*launch);
    launches[step] = std::move(launch);
  }

  // Steps of one site may differ in their strides, so some may lack the tactic.
  [[nodiscard]] StepLaunches launches_with(const Outcome& outcome, const Tactic& tactic) {
    StepLaunches launches = launches_;
    for (const size_t step : outcome.group->steps) {
      std::shared_ptr<Launch> launch =
          tactic.name != outcome.baseline.name ? kernel(step).named(symbols_, tactic.name, tactic.rank) : nullptr;
      set_launch(launches, step, launch ? launch : defaults_[step]);
    }
    return launches;
  }

  void choose(Outcome& outcome, const Tactic& tactic) {
    launches_ = launches_with(outcome, tactic);
    outcome.chosen = tactic;
  }

  void time_each_step(std::span<const Group> groups) {
    size_t next_step = 0;
    for (const Group& group : groups) {
      if (!options_.may_go_on(kFirstRoundShare * static_cast<double>(outcomes_.size()) / groups.size())) return;
      for (; next_step < group.steps.front(); ++next_step) {
        if (launches_[next_step]) replay_.run(next_step, *launches_[next_step]);
      }
      Outcome& outcome = outcomes_.emplace_back(&group);
      choose(outcome, first_round(outcome));
    }
  }

  // The default comes first. Those over the limit are timed too, where memory allows, to say what the limit costs.
  std::deque<Candidate> candidates_for(Outcome& outcome) {
    const size_t step = outcome.group->steps.front();
    Launches all = kernel(step).tactics(symbols_, kAllTactics);
    const size_t baseline = kernel(step).default_among(all);
    outcome.baseline = {all[baseline]->name(), static_cast<int64_t>(baseline)};
    std::vector<size_t> ranks{baseline};
    for (size_t rank = 0, within = 1; rank < all.size() && within < options_.most_tactics; ++rank) {
      if (rank == baseline) continue;
      if (all[rank]->workspace_bytes() <= options_.workspace_limit) {
        ++within;
      } else if (static_cast<size_t>(++outcome.record.skipped) > options_.most_tactics) {
        continue;
      }
      try {
        replay_.make_room(*all[rank]);
        ranks.push_back(rank);
      } catch (const Error& error) {
        if (error.code() != ErrorCode::OutOfMemory) throw;
      }
    }
    std::deque<Candidate> candidates;
    if (ranks.size() == 1) return candidates;
    replay_.focus(step, launches_);
    for (const size_t rank : ranks) {
      const std::shared_ptr<Launch> launch = std::move(all[rank]);
      candidates.emplace_back(Tactic{launch->name(), static_cast<int64_t>(rank)}, launch->workspace_bytes(),
                              replay_.trial_of_step(launch));
    }
    result_.tactics_timed += candidates.size();
    return candidates;
  }

  Tactic first_round(Outcome& outcome) {
    std::deque<Candidate> candidates = candidates_for(outcome);
    if (candidates.empty()) return outcome.baseline;
    for (int pass = 0; pass < 2; ++pass) {
      for (Candidate& candidate : candidates) candidate.trial.sample();
    }
    std::vector<Candidate*> order;
    for (Candidate& candidate : candidates) order.push_back(&candidate);
    std::ranges::stable_sort(order.begin() + 1, order.end(), {}, [](Candidate* e) { return e->trial.least_seconds(); });
    Candidate* baseline = order.front();
    Candidate* over_limit = nullptr;
    std::vector<Candidate*> finalists;
    std::vector<Trial*> trials;
    for (Candidate* candidate : order) {
      const bool fits = candidate == baseline || candidate->workspace <= options_.workspace_limit;
      if (fits ? finalists.size() > kFinalists : over_limit != nullptr) continue;
      (fits ? finalists.emplace_back() : over_limit) = candidate;
      trials.push_back(&candidate->trial);
    }
    Trial::sample_in_turn(trials);
    std::ranges::stable_sort(finalists, {}, [](Candidate* e) { return e->trial.seconds(); });
    const Candidate& winner = finalists.front()->trial.beats(baseline->trial) ? *finalists.front() : *baseline;
    outcome.seconds = winner.trial.seconds();
    for (const Candidate* other : finalists) {
      if (other != &winner && other->trial.seconds() < kClearLoss * outcome.seconds)
        outcome.runners_up.push_back(other->tactic);
    }
    if (over_limit != nullptr && over_limit->trial.beats(winner.trial)) {
      outcome.record.lost_nanoseconds = 1 + static_cast<int64_t>((outcome.seconds - over_limit->trial.seconds()) * 1e9);
      outcome.record.wanted_workspace = over_limit->workspace;
    }
    return winner.tactic;
  }

  void refine() {
    double segment_seconds = 0;
    for (size_t index = 0; index < outcomes_.size(); ++index) {
      Outcome& outcome = outcomes_[index];
      if (!options_.may_go_on(std::lerp(kFirstRoundShare, 1.0, static_cast<double>(index) / outcomes_.size()))) return;
      const bool is_slight = outcome.seconds * outcome.group->steps.size() < kFairShare * segment_seconds;
      if (outcome.runners_up.empty() || (segment_seconds > kShortSegmentSeconds && is_slight)) continue;
      std::vector<StepLaunches> alternatives{launches_};
      for (const Tactic& tactic : outcome.runners_up) alternatives.push_back(launches_with(outcome, tactic));
      std::deque<Trial> trials;
      std::vector<Trial*> order;
      for (const StepLaunches& launches : alternatives)
        order.push_back(&trials.emplace_back(replay_.trial_of_segment(launches)));
      Trial::sample_in_turn(order);
      segment_seconds = trials.front().seconds();
      const auto best = std::ranges::min_element(trials, {}, &Trial::seconds);
      if (best->beats(trials.front())) choose(outcome, outcome.runners_up[best - trials.begin() - 1]);
    }
  }

  [[nodiscard]] bool any_improves() const { return std::ranges::any_of(outcomes_, &Outcome::improves); }

  void check_outputs() {
    if (!any_improves()) return;
    std::map<size_t, Outcome*> outcome_of;
    for (Outcome& outcome : outcomes_) {
      for (const size_t step : outcome.group->steps) outcome_of[step] = &outcome;
    }
    for (size_t step = 0; step < launches_.size(); ++step) {
      if (launches_[step] == defaults_[step]) {
        if (launches_[step]) replay_.run(step, *launches_[step]);
      } else if (!writes_the_same(replay_, stream_, step, *defaults_[step], *launches_[step])) {
        Outcome& outcome = *outcome_of.at(step);
        options_.notify(
            notice_text(formatted("{}: the tactic {} is not used, since its results differ from those of {}",
                                  nodes_text(segment_.steps[step].origins), outcome.chosen.name, outcome.baseline.name),
                        "report this as a bug"));
        choose(outcome, outcome.baseline);
      }
    }
  }

  void confirm() {
    if (!any_improves()) return;
    Trial tuned = replay_.trial_of_segment(launches_);
    Trial untuned = replay_.trial_of_segment(defaults_);
    // They are compared twice, since one pause of the machine should not cost all the gains.
    for (int attempt = 0; attempt < 2; ++attempt) {
      Trial::sample_in_turn(std::array{&tuned, &untuned});
      if (tuned.beats(untuned)) return;
    }
    for (Outcome& outcome : outcomes_) outcome.chosen = outcome.baseline;
  }

  SegmentReplay& replay_;
  Stream& stream_;
  const Segment& segment_;
  SymbolValues symbols_;
  const SearchOptions& options_;
  StepLaunches launches_;
  StepLaunches defaults_;
  std::vector<Outcome> outcomes_;
  SearchResult result_;
};

}  // namespace

std::vector<Group> groups_of(const Segment& segment, SymbolValues symbols) {
  std::vector<Group> groups;
  std::map<Site, size_t> places;
  for (size_t index = 0; index < segment.steps.size(); ++index) {
    const auto* kernel = dynamic_cast<const RecordedKernel*>(segment.steps[index].kernel.get());
    if (kernel == nullptr || segment.steps[index].results.evaluate(symbols) == 0) continue;
    const auto [place, is_new] = places.try_emplace(kernel->site(symbols), groups.size());
    if (is_new) groups.push_back({place->first, kernel, {}});
    groups[place->second].steps.push_back(index);
  }
  return groups;
}

SearchResult search_tactics(SegmentReplay& replay, Stream& stream, const Segment& segment, SymbolValues symbols,
                            std::span<const Group> groups, const SearchOptions& options) {
  return TacticSearch(replay, stream, segment, symbols, options).run(groups);
}

}  // namespace keel::tuning
