// Runs that ask for only some of a plan's outputs. They skip the steps that only the others need, so nothing is
// compiled and the answers are those of a whole run. Loops, branches and steps on the host always run, since they
// define sizes.
#pragma once

#include <memory>
#include <vector>

#include "runtime/binding_cache.h"
#include "runtime/request.h"

namespace keel::runtime {

struct OutputSelection {
  std::vector<bool> is_wanted;                          // for each output
  std::vector<std::vector<bool>> is_skipped;            // for each step of each segment; empty if none is
  std::vector<std::unique_ptr<BindingCache>> bindings;  // for each segment, made when it first runs
};

// Those that one context has met.
class OutputSelections {
 public:
  explicit OutputSelections(const Plan& plan) : plan_(plan), is_wanted_(plan.outputs.size()) {}

  // Null if every step is to run, as it does for a request that asks for no output.
  OutputSelection* find(const Request& request);

 private:
  const Plan& plan_;
  std::vector<bool> is_wanted_;
  std::vector<OutputSelection> known_;
};

}  // namespace keel::runtime
