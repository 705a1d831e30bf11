// A target's traits, in the form that the passes take.
#pragma once

#include "compiler/passes/passes.h"
#include "compiler/target.h"

namespace keel::compiler {

// The target must outlive them.
inline passes::KernelLimits limits_of(const Target& target) {
  const TargetTraits traits = target.traits();
  return {.alignment = traits.alignment,
          .half_kernels = traits.half_kernels,
          .has_attention = std::bind_front(&Target::has_attention, &target),
          .integer_kernels = traits.integer_kernels,
          .narrow_matmul = traits.narrow_matmul,
          .expanded_depthwise = traits.expanded_depthwise,
          .group_norms = traits.group_norms,
          .image_convs = traits.image_convs,
          .folds_neighbours = traits.folds_neighbours,
          .strided_weights = traits.packs_weights};
}

}  // namespace keel::compiler
