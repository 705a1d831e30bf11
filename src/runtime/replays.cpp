#include "runtime/replays.h"

#include <algorithm>
#include <utility>

#include "base/hash.h"

namespace keel::runtime {
namespace {

constexpr double kMostRevisedShare = 0.5;
// A recording has paid for itself after about this many runs.
constexpr uint64_t kRunsToPay = 16;
constexpr uint64_t kMostPatience = 255;

}  // namespace

Replays::Replays(const SegmentIndex& index) { unrecorded_.bases.reserve(index.variable_bases().size()); }

size_t Replays::find_changed(const Replay& replay, const Work& work) {
  StepSet& changed = work.index.changed;
  changed.clear();
  for (int step = 0; replay.revision != work.revision && step < std::ssize(work.step_revisions); ++step) {
    if (work.step_revisions[step] > replay.revision) changed.insert(step);
  }
  for (size_t base = 0; base < replay.bases.size(); ++base) {
    if (replay.bases[base] == work.index.bases[base]) continue;
    for (const int step : work.index.steps_of_base[base]) {
      if (work.step_revisions[step] != 0) changed.insert(step);
    }
  }
  return changed.size();
}

bool Replays::has_seen(const Work& work) {
  const std::span<char* const> bases = work.index.variable_bases();
  const uint64_t hash =
      hash_of(std::string_view(reinterpret_cast<const char*>(bases.data()), bases.size_bytes())) + work.revision;
  if (std::ranges::find(seen_, hash) != seen_.end()) return true;
  seen_[seen_count_++ % seen_.size()] = hash;
  return false;
}

Replays::Replay& Replays::choose(const Work& work, bool recurs) {
  const auto age = [](const Replay& replay) { return replay.recording ? replay.last_used : 0; };
  if (!recurs) return *std::ranges::max_element(replays_, {}, age);
  constexpr int kScratch = SegmentIndex::kScratchBase;
  auto* const outdated = std::ranges::find_if(replays_, [&](const Replay& replay) {
    return replay.recording &&
           (replay.revision != work.revision || replay.bases[kScratch] != work.index.bases[kScratch]);
  });
  return outdated != replays_.end() ? *outdated : *std::ranges::min_element(replays_, {}, age);
}

// A recording that is revised only in part is dropped.
bool Replays::revise(Stream& stream, Replay& replay, const Work& work) {
  std::unique_ptr<Recording> recording = std::move(replay.recording);
  find_changed(replay, work);
  const bool has_paid = runs_ - recorded_at_ >= kRunsToPay;
  if (has_paid) patience_ = 0;
  for (const int step : work.index.changed.members()) {
    if (stream.revise(*recording, step, [&] { work.launch(step); })) continue;
    if (!has_paid) patience_ = std::min((2 * patience_) + 1, kMostPatience);
    failed_at_ = runs_;
    return false;
  }
  replay.recording = std::move(recording);
  return true;
}

// In that order, so that the GPU works while the recording is built.
void Replays::launch_and_record(Stream& stream, Replay& replay, const Work& work) {
  for (size_t step = 0; step < work.step_revisions.size(); ++step) work.launch(step);
  note_run(replay, work);
  recorded_at_ = runs_;
  try {
    replay.recording = stream.record_parts(work.step_revisions.size(), work.launch);
  } catch (const Error& error) {
    // The steps may have updated state, so the run must not fail for lack of something that it does not need.
    if (error.code() != ErrorCode::OutOfMemory) throw;
  }
}

void Replays::note_run(Replay& replay, const Work& work) {
  const std::span<char* const> bases = work.index.variable_bases();
  replay.bases.assign(bases.begin(), bases.end());
  replay.revision = work.revision;
  replay.last_used = runs_;
  previous_ = &replay;
}

bool Replays::run(Stream& stream, const Work& work) {
  ++runs_;
  for (Replay& replay : replays_) {
    if (!replay.recording || replay.revision != work.revision ||
        !std::ranges::equal(replay.bases, work.index.variable_bases()))
      continue;
    replay.last_used = runs_;
    previous_ = &replay;
    replay.recording->replay();
    return true;
  }
  const bool recurs = has_seen(work);
  // The second run records even at new addresses, since later segments of the first one may have moved the scratch.
  const bool is_due = recurs || work.is_second_run;
  if (is_due || (previous_ != nullptr && static_cast<double>(find_changed(*previous_, work)) <=
                                             kMostRevisedShare * static_cast<double>(work.steps))) {
    Replay& replay = choose(work, recurs);
    if (replay.recording && revise(stream, replay, work)) {
      note_run(replay, work);
      replay.recording->replay();
      return true;
    }
    if (is_due || runs_ - failed_at_ >= patience_) {
      launch_and_record(stream, replay, work);
      return true;
    }
  }
  note_run(unrecorded_, work);
  return false;
}

}  // namespace keel::runtime
