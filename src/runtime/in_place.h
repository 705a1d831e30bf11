// When the last segment of a run may write an output straight into the memory of an input, and when a loop may update a
// carried value where it lies. The result must be right, and a run that fails must leave the caller able to repeat it.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "plan/plan.h"

namespace keel::runtime {

// From the most harmless on.
enum class Overwrite : std::uint8_t {
  Repeatable,  // running again after it gives the same results
  Final,       // the old value is lost, so the run must not stop once it has begun
  Unsafe,
};

// What may have happened in a run before the segment.
struct Prelude {
  bool may_have_fault = false;
  bool may_have_read = false;  // the inputs, in a plan around this one
  bool is_queued = false;      // a fault then loses the state in any case
};

class InPlaceRules {
 public:
  // `steps` are those that run, in order.
  InPlaceRules(const Plan& plan, const Segment& segment, std::span<const int> steps);

  // `input` is the External buffer at the output's address, or kNoBuffer if the plan has none there. `is_whole` says
  // that the two have one size.
  [[nodiscard]] Overwrite judge(BufferId output, BufferId input, bool is_whole, Prelude prelude) const;
  [[nodiscard]] int first_step(BufferId buffer) const { return uses_[buffer].first; }

 private:
  struct Uses {
    int first = -1;
    int last = -1;
    int count = 0;
    bool is_read_earlier = false;  // by another segment
    BufferId tied = kNoBuffer;     // that its first step updates, and reads in no other way
  };

  const Segment& segment_;
  std::vector<Uses> uses_;
  int last_faulting_step_ = -1;
  bool passes_inputs_on_ = false;  // such outputs may need memory after the steps have run, and that may fail
};

// How a loop's body makes the next value of one that it carries.
struct CarriedUpdate {
  bool is_computed = false;  // by the body's own steps, which can therefore write it where the next iteration reads it
  bool is_tied = false;      // to the old value, which nothing else in the body reads
};

std::vector<CarriedUpdate> carried_updates(const Repeat& repeat);

// The buffers that the host or a nested plan reads after the segment's steps.
void for_each_read_of_ending(const Segment& segment, FunctionRef<void(BufferId)> read);

}  // namespace keel::runtime
