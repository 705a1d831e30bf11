// Lets the tuner and the step timer experiment with each segment of a run, on that run's data.
#pragma once

#include <span>

#include "plan/plan.h"

namespace keel::runtime {

class Binding;
struct StepTiming;

class SegmentProbe {
 public:
  virtual ~SegmentProbe() = default;

  // Called just before the segment runs. `addresses` has those of the plan's buffers that are not scratch; the ones
  // that the segment writes may be overwritten.
  virtual void visit(const Plan& plan, const Segment& segment, SymbolValues symbols, std::span<char* const> addresses,
                     Stream& stream) = 0;
  // Called next. Returns whether it has launched all the steps itself.
  virtual bool run(Binding& /*binding*/, std::span<char* const> /*addresses*/, char* /*scratch*/,
                   SymbolValues /*symbols*/, Stream& /*stream*/) {
    return false;
  }
  // Called after a step on the host that lies between plans. `subject` tells it from the others.
  virtual void note_host_step(const void* /*subject*/, const StepTiming& /*step*/) {}
};

}  // namespace keel::runtime
