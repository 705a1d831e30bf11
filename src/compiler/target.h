// What the compiler needs from a back end.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "plan/device.h"
#include "plan/operations.h"

namespace keel {

struct TargetTraits {
  DType index_type = DType::I64;  // of offsets in loop programs; with I32 no tensor has 2^31 elements or more
  int64_t alignment = 0;          // in bytes, as operations.h uses it; 0 for none
  bool half_kernels = false;      // whether the products, Norm and Softmax take F16 and BF16 as well as F32
  bool packs_weights = false;     // see Target::make_kernel
  IntegerKernels integer_kernels;
  bool narrow_matmul = false;       // whether it has a kernel for operation::NarrowMatMul
  bool expanded_depthwise = false;  // and for operation::ExpandedDepthwise
  bool group_norms = false;         // and for operation::Norm::Grouping
  bool image_convs = false;         // and for operation::ImageConv
  bool folds_neighbours =
      false;  // whether its Conv and Norm take in the joins, repeats and sums that their fields name
};

// Makes the kernels of one plan. They outlive it.
class Target {
 public:
  virtual ~Target() = default;

  [[nodiscard]] virtual TargetTraits traits() const = 0;
  // Other attention is decomposed into products and a softmax.
  [[nodiscard]] virtual bool has_attention(DType dtype, int64_t depth, int64_t value_depth) const = 0;

  // For a target that packs weights, `weights` is the host address of the constant kWeights operand of a MatMul or
  // of any convolution, and null otherwise. Its sizes and strides are then constant (a MatMul's b_batch_stride is 0),
  // it is valid only during the call, and that operand is null at run time.
  virtual std::unique_ptr<Kernel> make_kernel(const Operation& operation, const void* weights) = 0;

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
};

// A device, and the maker of its kernels. Thread-safe.
class Backend {
 public:
  virtual ~Backend() = default;

  [[nodiscard]] virtual std::shared_ptr<Device> device() const = 0;
  [[nodiscard]] virtual std::unique_ptr<Target> make_target() const = 0;
};

}  // namespace keel
