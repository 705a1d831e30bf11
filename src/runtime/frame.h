// Runs one plan, and keeps between runs what makes the next one quick: its bindings, its memory, and the frames of its
// nested plans. The outputs stay valid until it runs again.
#pragma once

#include <memory>
#include <vector>

#include "runtime/binding_cache.h"
#include "runtime/in_place.h"
#include "runtime/output_selections.h"
#include "runtime/outputs.h"
#include "runtime/run_state.h"

namespace keel::runtime {

class Frame {
 public:
  // If the plan ends the model, `model_outputs` gives the output of the model that each of its own is, or -1.
  explicit Frame(const Plan& plan, std::span<const int> model_outputs = {});

  void set_input(size_t index, char* address) { addresses_[plan_.inputs[index].buffer] = address; }
  [[nodiscard]] char* output(size_t index) const { return addresses_[plan_.outputs[index].buffer]; }
  [[nodiscard]] std::span<char* const> addresses() const { return addresses_; }

  // Returns false, at any point, if an assumption of the plan fails. `outputs` is null unless the plan ends the model.
  // `define_sizes` then sets the symbols that the plans around this one take from it. Without a `selection`, every step
  // runs.
  [[nodiscard]] bool run(RunState& state, Outputs* outputs, FunctionRef<void()> define_sizes,
                         OutputSelection* selection = nullptr);

 private:
  struct SegmentState {
    std::unique_ptr<BindingCache> bindings;  // made when the segment first runs
    std::vector<Frame> nested;
    std::vector<int64_t> numbers;  // symbols on their way in
    // Each carried value alternates between two blocks, since an iteration may read what it replaces.
    std::vector<std::array<Block, 2>> results;
    std::vector<int64_t> filled;  // how many bytes of each result the iterations have written
    std::vector<CarriedUpdate> updates;
    Block iteration;
  };

  // Where a loop wants its body to write a carried value.
  struct Destination {
    Block* block = nullptr;
    BufferId old = kNoBuffer;  // if it may take that one's place, given that the two have one size
  };

  [[nodiscard]] bool run_nested(RunState& state);
  // Gives the Kept buffers their memory. With `outputs`, that is the caller's where it can be.
  void place_kept(RunState& state, Binding& binding, Outputs* outputs);
  bool take_branch(RunState& state, const Branch& branch, SegmentState& memory, Outputs* outputs,
                   FunctionRef<void()> define_sizes);
  static bool finish(RunState& state, std::monostate ending, SegmentState& memory);
  bool finish(RunState& state, const ReadSymbols& read, SegmentState& memory);
  bool finish(RunState& state, const Branch& branch, SegmentState& memory);
  bool finish(RunState& state, const Repeat& repeat, SegmentState& memory);
  bool finish(RunState& state, const HostCall& call, SegmentState& memory);
  void direct_iteration(const RunState& state, const Repeat& repeat, SegmentState& memory, int64_t iteration);
  void keep_iteration(RunState& state, const Repeat& repeat, SegmentState& memory, int64_t iteration);

  const Plan& plan_;
  std::vector<char*> addresses_;
  std::vector<Block> kept_;
  std::vector<Destination> destinations_;  // for each buffer
  std::vector<int> model_output_of_;       // for each buffer, or -1
  bool ends_with_branch_ = false;          // all the model's outputs are results of an If that nothing follows
  std::vector<SegmentState> segments_;
};

}  // namespace keel::runtime
