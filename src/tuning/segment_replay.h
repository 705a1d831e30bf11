// One segment at one size, laid out in memory of its own so that its steps can be run one at a time, repeated, and
// given other tactics. Its data are those of a real run.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "plan/plan.h"
#include "tuning/trial.h"

namespace keel::tuning {

// Device memory that a step writes.
struct Written {
  char* data = nullptr;
  int64_t bytes = 0;
  DType dtype = DType::U8;
};

// Device memory that is kept from one replay to the next.
class ReusedBuffer {
 public:
  // The contents are lost if it has to grow, and so are recordings that use it.
  char* reserve(Device& device, Stream& stream, int64_t bytes);
  [[nodiscard]] char* data() const { return static_cast<char*>(memory_.get()); }

 private:
  std::shared_ptr<void> memory_;
  int64_t capacity_ = 0;
};

struct ReplayMemory {
  ReusedBuffer scratch, workspace, weight_copies, evictor;
};

// A launch for each step of the segment; null for a step without results.
using StepLaunches = std::vector<std::shared_ptr<Launch>>;

class SegmentReplay {
 public:
  // The last four arguments are those that SegmentProbe::visit receives.
  SegmentReplay(Device& device, Stream& stream, ReplayMemory& replay_memory, const Plan& plan, const Segment& segment,
                SymbolValues symbols, std::span<char* const> addresses);

  // The launches that the kernels bind to at present.
  [[nodiscard]] const StepLaunches& launches() const { return launches_; }

  // Reserves a launch's workspace, before it runs or joins a trial. This invalidates the trials that exist.
  void make_room(const Launch& launch);
  void run(size_t step, Launch& launch);
  [[nodiscard]] std::vector<Written> written(size_t step) const;

  // Prepares the trials of a step with its neighbours, since kernels overlap and leave each other's data in the cache.
  // The steps before it must have run in order, and none after it.
  void focus(size_t step, const StepLaunches& launches);
  // A trial of the step in focus with this launch, between its neighbours.
  [[nodiscard]] Trial trial_of_step(const std::shared_ptr<Launch>& launch);
  // A trial of all the steps.
  [[nodiscard]] Trial trial_of_segment(const StepLaunches& launches);

 private:
  using Operands = std::vector<void*>;

  void lay_out(std::span<char* const> addresses);
  [[nodiscard]] int64_t bytes_of(BufferId id) const { return plan_.buffers[id].bytes.evaluate(symbols_); }
  [[nodiscard]] bool is_weight(BufferId id) const;
  void copy_weights();

  Device& device_;
  Stream& stream_;
  ReplayMemory& replay_memory_;
  const Plan& plan_;
  const Segment& segment_;
  SymbolValues symbols_;
  StepLaunches launches_;
  std::vector<char*> addresses_;
  std::vector<Operands> operands_;
  bool is_cold_ = false;  // a run touches more than the cache holds, so each step finds its weights in memory

  size_t focus_ = 0;
  size_t first_in_view_ = 0;
  StepLaunches in_view_;
  std::vector<std::vector<Operands>> repeats_;  // the operands of the steps in view, for each repeat
};

}  // namespace keel::tuning
