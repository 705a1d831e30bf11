// The layers of linear-attention models, which carry a state of fixed size from one token and one run to the next.
#pragma once

#include <cstdint>

#include "ir/composite.h"

namespace keel {

// For each token and head, with the state S[key element, value element]:
//   S = exp(decay) S;  S = S + key (x) rate (value - S^T key);  output = scale S^T query.
// Without a rate the value is added as it is.
//
// All operands but the state are [batch, token, head, element]. The values, the optional decay and rate, and the
// state[batch, head, ...] have the same heads. The keys may have fewer, and the queries fewer or more, which
// consecutive heads share. A decay has one element, or one for each of a key's. Arithmetic is float32 whatever the
// types are.
//
// The results are the outputs, of the values' type and with the queries' heads if those are more, and the next state.
class LinearRecurrence final : public CompositeKind {
 public:
  enum Operand : std::uint8_t { kQueries, kKeys, kValues, kDecay, kRate, kState, kOutputs, kNextState };

  [[nodiscard]] std::string name() const override;

  [[nodiscard]] float scale_for(int64_t key_depth) const;
  // Whether the node's heads and depths are fixed and not 0, and it keeps no states.
  [[nodiscard]] bool suits_kernels(const Graph& graph, const Node& node) const;

  SymbolId trips = 0;          // of the body's loop over the tokens, which needs a symbol of its own
  float scale = 0;             // 0 for one over the root of the keys' depth
  bool has_keys_last = false;  // the state is the transpose of S
  bool keeps_states = false;   // a third result has the state after each token, as [batch, token, ...]
};

// The caller has made sure that the sizes agree, but for the heads.
Values linear_recurrence(const LinearRecurrence& form, const Values& operands);

// The depthwise convolution of x[batch, token, channel] by weights[channel, tap], with an optional bias, in which the
// last tap meets the token itself. The past[batch, channel, time] holds what came before the first token. The results
// are like x and the past, and all have one type.
class CausalConv final : public CompositeKind {
 public:
  enum Operand : std::uint8_t { kInput, kWeights, kBias, kPast, kResult, kPresent };

  [[nodiscard]] std::string name() const override;

  int64_t dilation = 1;
  bool has_silu = false;
  bool has_channels_last = false;  // in the past too
};

// The caller has made sure that the sizes agree.
Values causal_conv(const CausalConv& form, const Values& operands);

}  // namespace keel
