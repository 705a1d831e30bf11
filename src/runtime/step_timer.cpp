#include "runtime/step_timer.h"

#include <algorithm>
#include <numeric>

#include "base/cancel.h"
#include "base/percentile.h"

namespace keel::runtime {
namespace {

// Longer stretches keep more of the overlap, but their noise is larger beside one step, and a round takes longer.
constexpr double kLongestStretch = 16;
constexpr double kRoundSeconds = 0.4;
// A loop may meet new sizes or addresses without end.
constexpr size_t kMostRecordings = 20'000;

}  // namespace

StepTimer::StepTimer(const DeviceInfo& device, double run_seconds, FunctionRef<void(Stream&)> idle)
    : records_(device.records), idle_(idle) {
  if (records_) stretch_ = static_cast<size_t>(std::clamp(kRoundSeconds / run_seconds, 1.0, kLongestStretch));
}

void StepTimer::add_round(FunctionRef<void()> run) {
  for (pass_ = 0; pass_ < stretch_; ++pass_) {
    last_segment_ = nullptr;
    run();
  }
  ++rounds_;
  for (Timed& timed : timed_) timed.rounds.resize(rounds_);
}

size_t StepTimer::place_of(const void* subject, FunctionRef<StepRecord()> describe) {
  const auto [found, is_new] = places_.try_emplace(subject, timed_.size());
  if (is_new) {
    StepRecord& record = timed_.emplace_back(describe()).record;
    record.calls = 0;
    record.flops = record.bytes = 0;
  }
  return found->second;
}

size_t StepTimer::place_of(const Binding& binding, size_t step, SymbolValues symbols) {
  return place_of(&binding.step(step), [&] {
    StepRecord record = record_of(binding.step(step), symbols);
    record.kernel = binding.kernel_name(step);
    return record;
  });
}

StepTimer::Reading& StepTimer::reading(size_t place) {
  timed_[place].rounds.resize(rounds_ + 1);
  return timed_[place].rounds.back();
}

// What has passed since the last segment's steps is the work of its ending.
void StepTimer::visit(const Plan& /*plan*/, const Segment& /*segment*/, SymbolValues /*symbols*/,
                      std::span<char* const> /*addresses*/, Stream& stream) {
  if (last_segment_ == nullptr || pass_ != 0) return;
  const auto& ending = last_segment_->ending;
  // After these the device has run dry, and must be started again.
  const bool waits = std::holds_alternative<ReadSymbols>(ending) || std::holds_alternative<HostCall>(ending);
  if (waits) stream.synchronize();
  const double seconds = std::chrono::duration<double>(Clock::now() - last_end_).count();
  const size_t place = place_of(&ending, [&] { return record_of_ending(*last_segment_); });
  reading(place).through += seconds + (waits ? idle_seconds_ : 0);
  if (rounds_ == 0) ++timed_[place].record.calls;
}

void StepTimer::note_host_step(const void* subject, const StepTiming& step) {
  if (pass_ != 0) return;
  const size_t place =
      place_of(subject, [&] { return StepRecord{.kind = "host", .kernel = step.kernel, .origins = step.origins}; });
  reading(place).through += step.seconds;
  if (rounds_ == 0) ++timed_[place].record.calls;
  // The ending of the last segment must not count this time again.
  last_end_ += std::chrono::duration_cast<Clock::duration>(std::chrono::duration<double>(step.seconds));
}

bool StepTimer::run(Binding& binding, std::span<char* const> addresses, char* scratch, SymbolValues symbols,
                    Stream& stream) {
  const std::span<char* const> bases = binding.set_bases(addresses, scratch);
  for (size_t step = 0; rounds_ == 0 && pass_ == 0 && step < binding.step_count(); ++step) {
    const size_t place = place_of(binding, step, symbols);
    StepRecord& total = timed_[place].record;
    ++total.calls;
    total.flops += static_cast<double>(binding.step(step).flops.evaluate(symbols));
    total.bytes += static_cast<double>(binding.step(step).bytes.evaluate(symbols));
  }
  if (records_) {
    std::vector<int64_t> sizes;
    for (const SymbolId symbol : binding.segment().symbols) sizes.push_back(symbols[symbol]);
    time_stretches(binding, {&binding.segment(), sizes, {bases.begin(), bases.end()}, 0}, symbols, stream);
    stream.synchronize();
  } else {
    for (size_t step = 0; step < binding.step_count(); ++step) {
      check_cancelled();
      const double seconds = stream.time([&] { binding.launch(stream, step); });
      reading(place_of(binding, step, symbols)).through += seconds;
    }
  }
  last_segment_ = &binding.segment();
  last_end_ = Clock::now();
  return true;
}

// Each starts on an idle device, so that all of them wait equally long for the host.
double StepTimer::time_prefix(PrefixKey key, Stream& stream, FunctionRef<void()> launches) {
  const auto work = [&] {
    idle_(stream);
    launches();
  };
  auto found = prefixes_.find(key);
  if (found == prefixes_.end() && prefixes_.size() < kMostRecordings)
    found = prefixes_.emplace(std::move(key), stream.record(work)).first;
  stream.synchronize();
  return stream.time([&] { found != prefixes_.end() ? found->second->replay() : work(); });
}

void StepTimer::time_stretches(Binding& binding, PrefixKey key, SymbolValues symbols, Stream& stream) {
  const auto launch = [&](size_t first, size_t end) {
    for (size_t step = first; step < end; ++step) binding.launch(stream, step);
  };
  if (last_segment_ == nullptr && pass_ == 0) {
    std::vector<double> tries(5);
    for (double& seconds : tries) seconds = time_prefix({}, stream, [] {});
    idle_seconds_ = median(tries);
  }
  for (size_t first = 0; first < binding.step_count(); first += stretch_) {
    const size_t end = std::min(first + stretch_, binding.step_count());
    const size_t step = first + pass_;
    if (step < end) {
      std::get<size_t>(key) = step + 1;
      const double seconds = time_prefix(key, stream, [&] { launch(first, step + 1); }) - idle_seconds_;
      reading(place_of(binding, step, symbols)).through += seconds;
      if (step + 1 < end) reading(place_of(binding, step + 1, symbols)).before += seconds;
    }
    launch(step < end ? step + 1 : first, end);
  }
}

// The middle half by their totals. Whatever disturbs an ordinary run is then in the steps' times too.
std::vector<size_t> StepTimer::typical_rounds() const {
  std::vector<double> totals(rounds_);
  for (const Timed& timed : timed_) {
    for (size_t round = 1; round < rounds_; ++round)
      totals[round] += timed.rounds[round].through - timed.rounds[round].before;
  }
  std::vector<size_t> rounds(rounds_ - 1);
  std::iota(rounds.begin(), rounds.end(), 1);
  std::ranges::sort(rounds, {}, [&](size_t round) { return totals[round]; });
  const auto outer = static_cast<std::ptrdiff_t>((rounds.size() + 1) / 4);
  return {rounds.begin() + outer, rounds.end() - outer};
}

std::vector<StepRecord> StepTimer::records() const {
  const std::vector<size_t> typical = typical_rounds();
  std::vector<StepRecord> all;
  for (const auto& [described, rounds] : timed_) {
    StepRecord& record = all.emplace_back(described);
    record.calls = std::max<int64_t>(record.calls, 1);
    std::vector<double> through;
    std::vector<double> before;
    for (const Reading& each : std::span(rounds).subspan(1)) {
      through.push_back(each.through);
      before.push_back(each.before);
    }
    const auto difference = [&](double percent) {
      constexpr PercentileRule kRule = PercentileRule::LowerIndex;
      return std::max(percentile(through, percent, kRule) - percentile(before, percent, kRule), 0.0);
    };
    // The two ends of a difference come from different runs, so each is rid of its outliers by itself.
    if (records_) {
      record.seconds = difference(50);
    } else {
      for (const size_t round : typical) record.seconds += rounds[round].through / static_cast<double>(typical.size());
    }
    record.least_seconds = std::min(difference(0), record.seconds);
  }
  return all;
}

}  // namespace keel::runtime
