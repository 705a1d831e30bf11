#include "tuning/trial.h"

#include <algorithm>

#include "base/percentile.h"

namespace keel::tuning {
namespace {

constexpr size_t kRounds = 9;
// Long work gets fewer rounds, since its times are steadier and it costs more to repeat.
constexpr size_t kRoundsOfLongWork = 5;
constexpr double kLongSeconds = 2e-3;
// A smaller gain is noise: two CUDA graphs of the same work differ by this much.
constexpr double kLeastGain = 1e-3;

}  // namespace

Trial::Trial(Stream& stream, bool records, std::function<void()> work, int repeats, LeadIn lead_in)
    : stream_(&stream),
      work_(std::move(work)),
      recording_(records ? stream.record(work_) : nullptr),
      repeats_(repeats),
      lead_in_(std::move(lead_in)) {
  queue();
  stream.synchronize();
}

void Trial::queue() { recording_ ? recording_->replay() : work_(); }

void Trial::sample() {
  if (lead_in_) lead_in_(*this);
  samples_.push_back(stream_->time([this] { queue(); }) / repeats_);
}

double Trial::at_percentile(double percent) const {
  return percentile(samples_, percent, PercentileRule::NearestIndex);
}

bool Trial::beats(const Trial& other) const {
  return at_percentile(75) < other.at_percentile(25) && seconds() < other.seconds() * (1 - kLeastGain);
}

void Trial::sample_in_turn(std::span<Trial* const> trials) {
  for (Trial* trial : trials) trial->samples_.clear();
  for (size_t round = 0; round < kRounds; ++round) {
    if (round == kRoundsOfLongWork && trials.front()->least_seconds() > kLongSeconds) break;
    for (size_t turn = 0; turn < trials.size(); ++turn) trials[(round + turn) % trials.size()]->sample();
  }
}

}  // namespace keel::tuning
