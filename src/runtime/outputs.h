// The outputs of a context's runs: where the caller wants them, which of them the steps write there, and the copies of
// the others.
//
// An output that starts where an input does is state. Steps write it in place where in_place.h allows. Otherwise it is
// computed in the context's memory, and copied once the run is known to have succeeded.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "runtime/dim_table.h"
#include "runtime/run_state.h"

namespace keel::runtime {

class Outputs {
 public:
  explicit Outputs(RunState& state);

  // A queued run cannot wait to learn whether it has succeeded.
  void begin(Request& request, bool is_queued);
  // Asks for the memory of all the outputs and checks it, before the last segment of `plan` writes anything.
  void resolve(const Plan& plan, std::span<char* const> addresses);
  // The caller's memory for a Kept buffer of that segment, or null if it needs other memory.
  char* place(int output, BufferId buffer, Binding& binding);
  // The first step that destroys state, or Binding::kNoStep.
  [[nodiscard]] int final_step() const { return final_step_; }
  // `addresses` has those of the buffers of the model's plan.
  void deliver(std::span<char* const> addresses);

 private:
  struct Output {
    std::vector<int> shape;  // places in `dims_`
    int bytes = 0;           // likewise
    bool is_wanted = false;
    Memory to;
    bool is_state = false;
    bool is_whole = false;  // the inputs at its address all have its size
    const char* from = nullptr;
    Block spare;
  };

  // Of one of the caller's tensors.
  struct Extent {
    uintptr_t start = 0;
    uintptr_t end = 0;
  };

  void find_state();
  [[nodiscard]] bool lies_in_input(const char* address) const;
  void copy(const Output& output);

  RunState& state_;
  DimTable dims_;
  std::vector<int64_t> values_;
  std::vector<int64_t> shape_;
  std::vector<Output> outputs_;
  std::vector<Extent> extents_;  // the outputs', then the inputs'
  std::vector<size_t> order_;    // of the extents by start; it seldom changes from run to run

  Request* request_ = nullptr;
  bool is_queued_ = false;
  bool has_state_ = false;
  Prelude prelude_;
  int final_step_ = Binding::kNoStep;
  // The External buffers of the plan that ends the model, by address.
  const Plan* plan_ = nullptr;
  std::span<char* const> addresses_;
  std::vector<BufferId> externals_;
};

}  // namespace keel::runtime
