// What decides a step's launch, so that the runtime binds a step only when that changes, and equal steps only once.
#pragma once

#include <optional>
#include <span>
#include <unordered_map>
#include <vector>

#include "ir/ops.h"
#include "plan/plan.h"

namespace keel::compiler {

// All that the kernel of a node is made from, unless it packs weights.
struct KernelRecipe {
  Op op;
  std::vector<operation::Operand> operands, results;
  Precision precision = Precision::Fp32;
};

// Each once.
std::vector<Dim> symbolic_dims(const KernelRecipe& recipe);
std::vector<Dim> symbolic_dims(const loop::Program& program);

// Finds the steps of one segment that have equal kernels.
class TwinFinder {
 public:
  // Gives Step::twin for the last of the steps. A region has no recipe.
  int add(std::span<const Step> steps, std::optional<KernelRecipe> recipe);

 private:
  struct Original {
    int step = 0;
    std::optional<KernelRecipe> recipe;
  };

  std::unordered_map<uint64_t, std::vector<Original>> originals_;  // by a hash of their sizes
};

}  // namespace keel::compiler
