// What the passes ask of a back end: the facts that hold for all its kernels, and its own rewrites of the graph.
#pragma once

#include <cstdint>

#include "base/quantisation.h"
#include "ir/builder.h"

namespace keel::passes {

class Rewriter;

struct TargetTraits {
  DType index_type = DType::I64;  // of offsets in loop programs; with I32 no tensor has 2^31 elements or more
  int64_t alignment = 0;          // in bytes, as plan/operations.h uses it; 0 for none
  bool half_kernels = false;      // whether the products, Norm and Softmax take F16 and BF16 as well as F32
  bool packs_weights = false;     // see Target::make_kernel; a MatMul then reads its weights through any strides
  IntegerKernels integer_kernels;
  // Of a concatenation inside a region, which tests each part for every element.
  size_t most_fused_parts = 0;
};

// When a back end's patterns see the graph.
enum class Phase : std::uint8_t {
  Imported,  // before any pass; the imported composites that are not taken now fall to their bodies
  Typed,     // epilogues are folded and types are final, but products still have the model's shapes
  Legal,     // every node has a kernel, and the forms of plan/operations.h
  Gated,     // gates and late residuals are folded too, and no pass follows
};

class TargetRules {
 public:
  virtual ~TargetRules() = default;

  [[nodiscard]] virtual TargetTraits traits() const = 0;
  // About a node whose depths are constant. Other attention is decomposed into products and a softmax.
  [[nodiscard]] virtual bool has_attention(Ref attention) const = 0;
  // Whether the kernels of a product can run its epilogue.
  [[nodiscard]] virtual bool runs_epilogue(const Op& product) const = 0;

  [[nodiscard]] virtual Graph apply_patterns(Phase phase, Graph graph) const = 0;
  // A Rule that comes first in the layout pass, for patterns that need to know which layout their operands will have.
  [[nodiscard]] virtual Value layout_pattern(Rewriter& /*rewriter*/, Ref /*old*/) const { return {}; }
  // Whether the kernel that computes a value can write it as a run of the last axis of a wider tensor.
  [[nodiscard]] virtual bool writes_strided(Ref /*value*/) const { return false; }
};

}  // namespace keel::passes
