// All the steps and directions of an RNN, a GRU or an LSTM, without a wait on the host.
#pragma once

#include <memory>

#include "backends/cuda/ops/kernel_loader.h"
#include "base/recurrent_cell.h"
#include "plan/device.h"

namespace keel::cuda {

// For the operands of ir/recurrent_layer.h, but with the weights padded as kernels/recurrent.h says.
std::unique_ptr<Kernel> make_recurrent_kernel(KernelLoader& loader, const CellRules& rules,
                                              const operation::Composite& op);

}  // namespace keel::cuda
