// The recordings of one binding on a GPU, and the choice in each run between replaying one, revising one, making one
// and launching step by step.
//
// Sizes and addresses that recur get a recording of their own. Others revise the latest one if they differ from the run
// before in few steps, since revising a step costs about as much as launching it, and the GPU idles meanwhile.
#pragma once

#include <array>
#include <memory>
#include <vector>

#include "runtime/segment_index.h"

namespace keel::runtime {

class Replays {
 public:
  // What a run would launch, at the index's bases.
  struct Work {
    SegmentIndex& index;
    std::span<const uint64_t> step_revisions;  // when each step last changed, or 0 if it is skipped
    uint64_t revision = 0;                     // the latest of those
    size_t steps = 0;                          // that are not skipped
    bool is_second_run = false;                // at these sizes
    FunctionRef<void(size_t step)> launch;
  };

  explicit Replays(const SegmentIndex& index);

  // Returns false, having queued nothing, if the steps are to be launched one by one.
  [[nodiscard]] bool run(Stream& stream, const Work& work);
  // Whether recent changes of size have been more than a revision could follow.
  [[nodiscard]] bool is_unstable() const { return patience_ > 0; }

 private:
  struct Replay {
    std::vector<char*> bases;
    uint64_t revision = 0;
    std::unique_ptr<Recording> recording;
    uint64_t last_used = 0;
  };

  // Leaves the steps in the index's `changed`.
  static size_t find_changed(const Replay& replay, const Work& work);
  [[nodiscard]] bool has_seen(const Work& work);
  Replay& choose(const Work& work, bool recurs);
  [[nodiscard]] bool revise(Stream& stream, Replay& replay, const Work& work);
  void launch_and_record(Stream& stream, Replay& replay, const Work& work);
  void note_run(Replay& replay, const Work& work);

  // A loop's carried values come from three places, and callers alternate between two or three buffers.
  std::array<Replay, 4> replays_;
  Replay unrecorded_;
  const Replay* previous_ = nullptr;
  std::array<uint64_t, 8> seen_{};  // hashes of the latest sizes and addresses that had no recording
  size_t seen_count_ = 0;
  uint64_t runs_ = 0;
  uint64_t recorded_at_ = 0;
  uint64_t failed_at_ = 0;
  uint64_t patience_ = 0;  // how many runs pass between a revision that fails and the next recording
};

}  // namespace keel::runtime
