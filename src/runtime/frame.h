// Runs one plan, and keeps between runs what makes the next one quick: its bindings, its memory, and the frames of its
// nested plans. The outputs stay valid until it runs again.
#pragma once

#include <memory>
#include <vector>

#include "runtime/binding.h"
#include "runtime/probe.h"
#include "runtime/working_memory.h"

namespace keel::runtime {

// What the frames of one context share.
struct RunState {
  const ModelPlan& model;
  Device& device;
  std::unique_ptr<Stream> stream;
  std::vector<int64_t> symbols;
  WorkingMemory working_memory;
  // Nothing in it outlives a segment's steps, so one serves every segment at every depth.
  Block scratch;
  std::vector<StepTiming>* timings = nullptr;  // set while profiling
  SegmentProbe* probe = nullptr;               // set while tuning or verifying
  const Guard* refuted = nullptr;              // the assumption that ended the run

  char* reserve(Block& block, int64_t bytes) { return working_memory.reserve(block, device, *stream, bytes); }
  char* extend(Block& block, int64_t used, int64_t bytes) {
    return working_memory.extend(block, device, *stream, used, bytes);
  }
  // Throws if finished work met a bad index.
  void check_faults() const;
};

class Frame {
 public:
  explicit Frame(const Plan& plan);

  void set_input(size_t index, char* address) { addresses_[plan_.inputs[index].buffer] = address; }
  [[nodiscard]] char* output(size_t index) const { return addresses_[plan_.outputs[index].buffer]; }

  // Gives device memory for an output of the model to be written to, or null.
  using OutputPlacer = FunctionRef<char*(int output)>;

  // Returns false, at any point, if an assumption of the plan fails.
  [[nodiscard]] bool run(RunState& state, OutputPlacer place_output);

 private:
  struct SegmentState {
    std::vector<std::unique_ptr<Binding>> bindings;  // the most recently used first
    std::vector<Frame> nested;
    std::vector<int64_t> numbers;  // symbols on their way in
    // Each carried value alternates between two blocks, since an iteration may read what it replaces.
    std::vector<std::array<Block, 2>> results;
    Block iteration;
  };

  Binding& bound(RunState& state, size_t segment);
  [[nodiscard]] bool run_nested(RunState& state);
  static bool finish(RunState& state, std::monostate ending, SegmentState& memory);
  bool finish(RunState& state, const ReadSymbols& read, SegmentState& memory);
  bool finish(RunState& state, const Branch& branch, SegmentState& memory);
  bool finish(RunState& state, const Repeat& repeat, SegmentState& memory);
  bool finish(RunState& state, const HostCall& call, SegmentState& memory);
  void keep_iteration(RunState& state, const Repeat& repeat, SegmentState& memory, int64_t iteration);

  const Plan& plan_;
  std::vector<char*> addresses_;
  std::vector<Block> kept_;
  std::vector<SegmentState> segments_;
};

}  // namespace keel::runtime
