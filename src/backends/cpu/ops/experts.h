// The product in which each row chooses its matrices.
#pragma once

#include <memory>

#include "backends/cpu/device/device.h"
#include "compiler/target.h"
#include "ir/expert_product.h"

namespace keel::cpu {

// For the operands of ir/expert_product.h, of which the reals and the zero points are F32. The weights are constant and
// not empty. With `bits`, their blocks are multiples of 16; without, they are among `packed`. There is no SwiGLU.
std::unique_ptr<Kernel> make_experts_kernel(const Machine& machine, const ExpertProduct& form,
                                            const operation::Composite& op, PackedOperands packed);

}  // namespace keel::cpu
