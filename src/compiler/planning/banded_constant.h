// Computes a large constant a band of its first axis at a time, so that threads can share it and what lies between its
// nodes stays in their caches. Packing the weights behind DequantizeLinear is such a computation.
#pragma once

#include <utility>
#include <vector>

#include "ir/graph.h"

namespace keel::compiler {

class BandedConstant {
 public:
  // Evaluates what cannot be cut into bands, which may be all of the value. It has at least one axis.
  explicit BandedConstant(Ref value);

  // The `count` rows from `first` on. Thread-safe.
  [[nodiscard]] Tensor band(int64_t first, int64_t count) const;

 private:
  static constexpr int kWhole = -1;
  // A value, and the axis along which a band of it is needed.
  using Cut = std::pair<ValueId, int>;

  struct Step {
    Cut result;
    std::vector<Cut> operands;
    Tensor whole;  // if there are no operands
  };

  // Empty unless a band of the result needs only a band, or all, of each.
  [[nodiscard]] std::vector<Cut> operands_of(Cut cut) const;

  const Graph& graph_;
  std::vector<Step> steps_;  // in order
};

}  // namespace keel::compiler
