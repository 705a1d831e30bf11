// The kernels of ir/linear_attention.h.
#pragma once

#include <memory>

#include "backends/cuda/ops/kernel_loader.h"
#include "ir/linear_attention.h"
#include "plan/device.h"
#include "plan/operations.h"

namespace keel::cuda {

// `readers` is the number of queries for each head of the state.
bool has_recurrence_kernel(int64_t key_depth, int64_t readers);

// The heads and the depths are fixed, and no states are kept. The operands before the state may have strides along all
// axes but the last.
std::unique_ptr<Kernel> make_kernel(KernelLoader& loader, const LinearRecurrence& form, const operation::Composite& op);

// So may the input.
std::unique_ptr<Kernel> make_kernel(KernelLoader& loader, const CausalConv& form, const operation::Composite& op);

}  // namespace keel::cuda
