// All the steps and directions of an RNN, a GRU or an LSTM.
#pragma once

#include <memory>

#include "backends/cpu/device/device.h"
#include "base/recurrent_cell.h"
#include "compiler/target.h"

namespace keel::cpu {

// For the operands of ir/recurrent_layer.h. The weights, scales and zero points are among `packed`.
std::unique_ptr<Kernel> make_recurrent_kernel(const Machine& machine, const CellRules& rules,
                                              const operation::Composite& op, PackedOperands packed);

}  // namespace keel::cpu
