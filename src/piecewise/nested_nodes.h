// The nodes that the host runs itself when no plan can hold them: If, Loop, Scan, SequenceMap and calls of functions,
// whose graphs it runs in pieces, and SequenceAt, whose result may have any rank.
#pragma once

#include "piecewise/body.h"

namespace keel::piecewise {

class Interpreter;

bool can_be_driven(const onnx::Model& model, const Body& body, size_t index);
// Whether it runs its graph many times, so that driving it is much slower than a plan.
bool is_loop(const onnx::NodeProto& node);

// Runs the node at `index` of the graph that `names` belong to.
Data drive(Interpreter& interpreter, const Names& names, size_t index);

}  // namespace keel::piecewise
