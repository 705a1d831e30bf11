// Loops whose values may be strings, sequences or optionals.
#pragma once

#include "onnx/operators/control/nested.h"

namespace keel::onnx {

using ItemLoopBody = FunctionRef<Items(Scope& scope, Value iteration, const Items& carried)>;

// What a loop's body does with a carried value that it does not read. The loop then collects the new parts, which
// spares each iteration a copy of all that came before.
struct Growth {
  bool inserts = false;         // it adds tensors at the end of a sequence
  std::optional<int64_t> axis;  // it concatenates tensors to the end of a tensor
};

// As lower_loop, with a Growth for each carried value.
Items lower_item_loop(NodeContext& node, LoopControl& control, const Items& initial, std::span<const Growth> growth,
                      ItemLoopBody body);

// The ranks of the counter and the condition that a Loop gives to its body. As in ONNX Runtime, each is a vector of one
// element if the body declares it with axes. A condition without a declared shape keeps the rank that it is given.
std::pair<int, int> control_ranks(const GraphProto& body, int given_condition_rank);

// For the body of a Loop node.
std::vector<Growth> growth_in(const GraphProto& body, size_t carried);

}  // namespace keel::onnx
