// What one kernel should give: the reference evaluator, run over the part of a legalised graph that the kernel covers.
#pragma once

#include <optional>
#include <unordered_map>
#include <vector>

#include "base/function_ref.h"
#include "ir/graph.h"
#include "reference/evaluate.h"

namespace keel::verify {

class KernelOracle {
 public:
  // The contents of a value that lies in the device's memory, and nothing for one that is fused or constant.
  using Reader = FunctionRef<std::optional<Tensor>(Ref value)>;

  // With `is_copy` the kernel writes the root somewhere else, and so reads it if it lies in memory.
  KernelOracle(Ref root, SymbolValues symbols, Reader read, bool is_copy);

  // The results of the root's node, or the root alone if it is read. Half types are left in float32, as they are until
  // a kernel stores them. With `noise`, each float that is read from memory is first changed by up to that share of it.
  [[nodiscard]] reference::Tensors results(double noise = 0) const;

  // In which the kernel may round, given the engine's. Nothing if it works on integers alone.
  [[nodiscard]] std::optional<Precision> precision(Precision of_engine) const;

 private:
  Ref root_;
  SymbolValues symbols_;
  std::unordered_map<ValueId, Tensor> operands_;
  std::vector<const Node*> nodes_;  // in order; the root's is the last, if there are any
};

}  // namespace keel::verify
