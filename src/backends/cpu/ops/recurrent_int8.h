// The product of a recurrent layer's state with quantised weights, in integers.
#pragma once

#include <functional>
#include <vector>

#include "backends/cpu/ops/integer.h"
#include "compiler/target.h"

namespace keel::cpu {

struct CodedProduct {
  int64_t workspace_bytes = 0;
  // From state[batch, hidden] to sums[batch, gates * hidden].
  std::function<void(const Call& call, const float* state, float* sums, std::byte* workspace)> multiply;
};

// The weights of one direction of an ir/recurrent_layer.h that has scales. It outlives its products.
class CodedRecurrence {
 public:
  CodedRecurrence(const Machine& machine, const operation::Composite& op, PackedOperands packed, int64_t direction);

  [[nodiscard]] CodedProduct bind(SymbolValues symbols, int threads) const;

 private:
  const RecurrentTable* kernels_;
  int64_t lanes_;
  Dim elements_;  // of the state
  std::vector<float> scales_;
  std::vector<int8_t> zero_points_;
  std::vector<int32_t> totals_;
  IntegerBinder gemm_;
};

}  // namespace keel::cpu
