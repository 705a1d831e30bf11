// What the compiler needs from a back end.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "compiler/passes/target_rules.h"
#include "plan/device.h"
#include "plan/operations.h"

namespace keel {

using passes::TargetTraits;

// For each operand of a composite: its host address if it is constant and the kind packs it, and null otherwise.
using PackedOperands = std::span<const void* const>;

// Makes the kernels of one plan. They outlive it.
class Target : public passes::TargetRules {
 public:
  // For a target that packs weights, `weights` is the host address of the constant kWeights operand of a MatMul or
  // of any convolution, and null otherwise. Its sizes and strides are then constant (a MatMul's b_batch_stride is 0),
  // it is valid only during the call, and that operand is null at run time.
  virtual std::unique_ptr<Kernel> make_kernel(const Operation& operation, const void* weights) = 0;
  // Likewise, the packed operands are valid only during the call, and null at run time.
  virtual std::unique_ptr<Kernel> make_composite(const operation::Composite& op, PackedOperands packed) = 0;

  // The kernels made from now on are for nodes of this precision, which decides whether float32 products may use tf32.
  virtual void use_precision(Precision /*precision*/) {}

  // The code generated for the kernels made so far, if the target generates any.
  [[nodiscard]] virtual std::string generated_source() const { return {}; }
  // Compiles and loads all that those kernels can need at any size. Called once, before any of them is bound.
  virtual void finish() {}
};

struct BackendOptions {
  Precision precision = Precision::Fp32;
  int ordinal = 0;      // which GPU
  int threads = 0;      // on the CPU; 0 for as many as the process may use
  std::string kernels;  // forces an instruction set or a GPU tier; empty for the best
  bool spins = true;    // whether the CPU's workers spin before they sleep
};

// A device, and the maker of its kernels. Thread-safe.
class Backend {
 public:
  virtual ~Backend() = default;

  [[nodiscard]] virtual std::shared_ptr<Device> device() const = 0;
  [[nodiscard]] virtual std::unique_ptr<Target> make_target() const = 0;
};

}  // namespace keel
