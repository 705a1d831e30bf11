#include "tuning/tactic_search.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <deque>
#include <map>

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

struct Entrant {
  Tactic tactic;
  int64_t workspace = 0;
  Trial trial;
};

struct Outcome {
  const Group* group = nullptr;
  Record record;
  Tactic standard;
  Tactic chosen;
  std::vector<Tactic> runners_up;
  double seconds = 0;  // of one step with its neighbours

  [[nodiscard]] bool improves() const { return chosen.name != standard.name; }
};

class TacticSearch {
 public:
  TacticSearch(SegmentReplay& replay, Stream& stream, const Segment& segment, SymbolValues symbols,
               const ContestRules& rules)
      : replay_(replay), stream_(stream), segment_(segment), symbols_(symbols), rules_(rules), cast_(replay.cast()) {}

  Verdict hold(std::span<const Group> groups) {
    // Start from the defaults, although a record from a nearby size may have bound another tactic.
    for (const Group& group : groups) {
      for (const size_t step : group.steps) recast(cast_, step, kernel(step).bind_default(symbols_));
    }
    defaults_ = cast_;
    time_closely(groups);
    if (rules_.refines) refine();
    check_outputs();
    confirm();
    for (Outcome& outcome : outcomes_) {
      outcome.record.tactic = outcome.chosen.name;
      outcome.record.rank = outcome.chosen.rank;
      outcome.record.improves = outcome.improves();
      verdict_.records[outcome.group->site] = outcome.record;
    }
    return std::move(verdict_);
  }

 private:
  [[nodiscard]] const RecordedKernel& kernel(size_t step) const {
    return static_cast<const RecordedKernel&>(*segment_.steps[step].kernel);
  }

  void recast(Cast& cast, size_t step, std::shared_ptr<Launch> launch) {
    replay_.make_room(*launch);
    cast[step] = std::move(launch);
  }

  // Steps of one site may differ in their strides, so some may lack the tactic.
  [[nodiscard]] Cast cast_with(const Outcome& outcome, const Tactic& tactic) {
    Cast cast = cast_;
    for (const size_t step : outcome.group->steps) {
      std::shared_ptr<Launch> launch =
          tactic.name != outcome.standard.name ? kernel(step).named(symbols_, tactic.name, tactic.rank) : nullptr;
      recast(cast, step, launch ? launch : defaults_[step]);
    }
    return cast;
  }

  void choose(Outcome& outcome, const Tactic& tactic) {
    cast_ = cast_with(outcome, tactic);
    outcome.chosen = tactic;
  }

  void time_closely(std::span<const Group> groups) {
    size_t next_step = 0;
    for (const Group& group : groups) {
      if (!rules_.may_go_on(kFirstRoundShare * static_cast<double>(outcomes_.size()) / groups.size())) return;
      for (; next_step < group.steps.front(); ++next_step) {
        if (cast_[next_step]) replay_.run(next_step, *cast_[next_step]);
      }
      Outcome& outcome = outcomes_.emplace_back(&group);
      choose(outcome, first_round(outcome));
    }
  }

  // The default comes first. Those over the limit are timed too, where memory allows, to say what the limit costs.
  std::deque<Entrant> enter(Outcome& outcome) {
    const size_t step = outcome.group->steps.front();
    Launches all = kernel(step).tactics(symbols_, kAllTactics);
    const size_t standard = kernel(step).default_among(all);
    outcome.standard = {all[standard]->name(), static_cast<int64_t>(standard)};
    std::vector<size_t> ranks{standard};
    for (size_t rank = 0, within = 1; rank < all.size() && within < rules_.most_tactics; ++rank) {
      if (rank == standard) continue;
      if (all[rank]->workspace_bytes() <= rules_.workspace_limit) {
        ++within;
      } else if (static_cast<size_t>(++outcome.record.skipped) > rules_.most_tactics) {
        continue;
      }
      try {
        replay_.make_room(*all[rank]);
        ranks.push_back(rank);
      } catch (const Error& error) {
        if (error.code() != ErrorCode::OutOfMemory) throw;
      }
    }
    std::deque<Entrant> entrants;
    if (ranks.size() == 1) return entrants;
    replay_.focus(step, cast_);
    for (const size_t rank : ranks) {
      const std::shared_ptr<Launch> launch = std::move(all[rank]);
      entrants.emplace_back(Tactic{launch->name(), static_cast<int64_t>(rank)}, launch->workspace_bytes(),
                            replay_.close_up(launch));
    }
    verdict_.tactics_timed += entrants.size();
    return entrants;
  }

  Tactic first_round(Outcome& outcome) {
    std::deque<Entrant> entrants = enter(outcome);
    if (entrants.empty()) return outcome.standard;
    for (int pass = 0; pass < 2; ++pass) {
      for (Entrant& entrant : entrants) entrant.trial.sample();
    }
    std::vector<Entrant*> order;
    for (Entrant& entrant : entrants) order.push_back(&entrant);
    std::ranges::stable_sort(order.begin() + 1, order.end(), {}, [](Entrant* e) { return e->trial.least_seconds(); });
    Entrant* standard = order.front();
    Entrant* over_limit = nullptr;
    std::vector<Entrant*> finalists;
    std::vector<Trial*> trials;
    for (Entrant* entrant : order) {
      const bool fits = entrant == standard || entrant->workspace <= rules_.workspace_limit;
      if (fits ? finalists.size() > kFinalists : over_limit != nullptr) continue;
      (fits ? finalists.emplace_back() : over_limit) = entrant;
      trials.push_back(&entrant->trial);
    }
    Trial::race(trials);
    std::ranges::stable_sort(finalists, {}, [](Entrant* e) { return e->trial.seconds(); });
    const Entrant& winner = finalists.front()->trial.beats(standard->trial) ? *finalists.front() : *standard;
    outcome.seconds = winner.trial.seconds();
    for (const Entrant* other : finalists) {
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
      if (!rules_.may_go_on(std::lerp(kFirstRoundShare, 1.0, static_cast<double>(index) / outcomes_.size()))) return;
      const bool is_slight = outcome.seconds * outcome.group->steps.size() < kFairShare * segment_seconds;
      if (outcome.runners_up.empty() || (segment_seconds > kShortSegmentSeconds && is_slight)) continue;
      std::vector<Cast> casts{cast_};
      for (const Tactic& tactic : outcome.runners_up) casts.push_back(cast_with(outcome, tactic));
      std::deque<Trial> trials;
      std::vector<Trial*> order;
      for (const Cast& cast : casts) order.push_back(&trials.emplace_back(replay_.whole(cast)));
      Trial::race(order);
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
    for (size_t step = 0; step < cast_.size(); ++step) {
      if (cast_[step] == defaults_[step]) {
        if (cast_[step]) replay_.run(step, *cast_[step]);
      } else if (!writes_the_same(replay_, stream_, step, *defaults_[step], *cast_[step])) {
        Outcome& outcome = *outcome_of.at(step);
        rules_.notify(formatted("{}: the tactic {} is not used, since its results differ from those of {}",
                                nodes_text(segment_.steps[step].origins), outcome.chosen.name, outcome.standard.name));
        choose(outcome, outcome.standard);
      }
    }
  }

  void confirm() {
    if (!any_improves()) return;
    Trial tuned = replay_.whole(cast_);
    Trial untuned = replay_.whole(defaults_);
    // They are compared twice, since one pause of the machine should not cost all the gains.
    for (int attempt = 0; attempt < 2; ++attempt) {
      Trial::race(std::array{&tuned, &untuned});
      if (tuned.beats(untuned)) return;
    }
    for (Outcome& outcome : outcomes_) outcome.chosen = outcome.standard;
  }

  SegmentReplay& replay_;
  Stream& stream_;
  const Segment& segment_;
  SymbolValues symbols_;
  const ContestRules& rules_;
  Cast cast_;
  Cast defaults_;
  std::vector<Outcome> outcomes_;
  Verdict verdict_;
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

Verdict search_tactics(SegmentReplay& replay, Stream& stream, const Segment& segment, SymbolValues symbols,
                       std::span<const Group> groups, const ContestRules& rules) {
  return TacticSearch(replay, stream, segment, symbols, rules).hold(groups);
}

}  // namespace keel::tuning
