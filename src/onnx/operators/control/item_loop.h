// Loops whose values may be strings, sequences or optionals.
#pragma once

#include "onnx/operators/control/nested.h"

namespace keel::onnx {

using ItemLoopBody = FunctionRef<Items(Scope& scope, Value iteration, const Items& carried)>;

// As lower_loop. `only_grows` marks the sequences to which the body appends one tensor, and which it does not read.
// Where it can, the loop stacks those tensors, which spares each iteration a copy of all that came before.
Items lower_item_loop(NodeContext& node, LoopControl& control, const Items& initial, std::vector<bool> only_grows,
                      ItemLoopBody body);

// The ranks of the counter and the condition that a Loop gives to its body. As in ONNX Runtime, each is a vector of one
// element if the body declares it with axes. A condition without a declared shape keeps the rank that it is given.
std::pair<int, int> control_ranks(const GraphProto& body, int given_condition_rank);

// `only_grows` for the body of a Loop node.
std::vector<bool> growing_sequences(const GraphProto& body, size_t carried);

}  // namespace keel::onnx
