// The recurrence of linear attention. For each token and head, with the state S[key element, value element]:
//   S = exp(decay) S;  S = S + key (x) rate (value - S^T key);  output = S^T query.
// Without a rate the value is added as it is.
#pragma once

#include "onnx/import/node_context.h"

namespace keel::onnx {

// All are float32, and begin [batch, token, head].
struct TokenTerms {
  Value queries;  // [..., query that reads this head's state, key element]
  Value keys, values;
  Value decay;  // [..., key element] or [..., 1]; may be absent
  Value rate;   // [..., 1]; may be absent
};

struct Recurrence {
  Value state;    // float32
  Value outputs;  // [batch, token, head, query, value element]
  Value states;   // [batch, token, ...], if they were asked for
};

// The state is [batch, head, key element, value element], or has its last two axes swapped if `has_keys_last`.
Recurrence run_recurrence(NodeContext& node, const TokenTerms& terms, Value state, bool has_keys_last,
                          bool keeps_states);

}  // namespace keel::onnx
