// The part of an RNN, a GRU or an LSTM that goes step by step, in all its directions. The importer writes its body.
#pragma once

#include <cstdint>

#include "base/recurrent_cell.h"
#include "ir/composite.h"

namespace keel {

// All the reals are float32, and the operands from kCellWeights on are optional.
//
//   projections   [steps, batch, directions * gates * hidden]  the input times its weights, plus the biases
//   weights       [directions, gates * hidden, hidden]         constant, and not empty
//   cell weights  [directions, 3 * hidden]                     an LSTM's peepholes, or
//                 [directions, hidden]                         the bias that a LinearGru's reset gate multiplies
//   lengths       [batch], I64                                 from its length on, a row keeps its state and gives
//   zeros states        [directions, batch, hidden]                  zeros if absent; only an LSTM has a memory
//   sequence      [steps, batch, directions, hidden]
//
// With scales and I8 zero points, which are constant and [directions, gates * hidden], the weights of an LSTM are I8
// codes. What they multiply is then a direction's hidden state as DynamicQuantizeLinear rounds it.
class RecurrentLayer final : public CompositeKind {
 public:
  // The results follow the operands.
  enum Operand : std::uint8_t {
    kProjections,
    kWeights,
    kCellWeights,
    kLengths,
    kFirstHidden,
    kFirstMemory,
    kScales,
    kZeroPoints,
    kSequence,
    kLastHidden,
    kLastMemory
  };

  explicit RecurrentLayer(const CellRules& cell_rules) : rules(cell_rules) {}

  [[nodiscard]] std::string name() const override;

  CellRules rules;
};

}  // namespace keel
