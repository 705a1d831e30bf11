// The latest launches of one kernel, filed under the values of the Dims that it uses. Equal steps share one cache, and
// so one launch. A launch that no binding holds takes new sizes in place, if its kernel is a Resizer.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "plan/plan.h"
#include "plan/resizing.h"

namespace keel::runtime {

// How many sets of sizes a context remembers. It bounds the memory that a stream of ever new sizes can take.
constexpr size_t kRememberedSizes = 128;

class LaunchCache {
 public:
  // `dims` has the places of the step's Dims among the values that get() is given.
  LaunchCache(const Step& step, std::vector<int> dims)
      : step_(&step), resizer_(dynamic_cast<const Resizer*>(step.kernel.get())), dims_(std::move(dims)) {}

  [[nodiscard]] std::span<const int> dims() const { return dims_; }
  const std::shared_ptr<Launch>& get(std::span<const int64_t> values, SymbolValues symbols);

 private:
  [[nodiscard]] bool is_for(size_t entry, std::span<const int64_t> values) const;
  bool resize(size_t entry, SymbolValues symbols);
  const std::shared_ptr<Launch>& file(size_t entry, std::span<const int64_t> values);

  const Step* step_;
  const Resizer* resizer_;  // null if the kernel is none
  std::vector<int> dims_;
  std::vector<int64_t> keys_;  // a value for each of `dims_`, for each launch
  std::vector<std::shared_ptr<Launch>> launches_;
  size_t latest_ = 0;
  size_t made_ = 0;
};

}  // namespace keel::runtime
