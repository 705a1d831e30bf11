// Graphs inside nodes, for control flow and for the operators that are loops.
#pragma once

#include <memory>

#include "base/function_ref.h"
#include "onnx/import/node_context.h"
#include "reference/fold.h"

namespace keel::onnx {

using GraphAttribute = std::shared_ptr<const GraphProto>;

// A nested graph while it is lowered.
struct Nested {
  explicit Nested(NodeContext& node) : scope(node.scope().state(), builder, &node.scope()) {
    builder.set_origins(node.builder().origins());
  }

  std::shared_ptr<const Graph> finish(const Values& outputs) {
    return std::make_shared<const Graph>(builder.finish(outputs));
  }

  Builder builder{reference::fold};
  Scope scope;
};

// A symbol for a size that control flow decides.
Dim new_size(NodeContext& node);

void expect_alike(const Type& a, const Type& b, std::string_view where);

// Lowers one iteration in `scope`, which captures whatever else it uses. Gives the next carried values, then the values
// to be stacked. It may be called several times.
using LoopBody = FunctionRef<Values(Scope& scope, Value iteration, const Values& carried)>;

// The body sets control.continues. A carried size that changes becomes a symbol of its own. With `if_unusual`,
// the body is compiled for the usual case of those sizes, as for those of inputs, and any other fails with that
// message. The last `joined` of the body's values are not stacked but concatenated along their first axis, which alone
// may differ between iterations.
Values lower_loop(NodeContext& node, LoopControl& control, const Values& initial, LoopBody body,
                  std::string_view if_unusual = {}, size_t joined = 0);

// A loop with no condition.
Values repeat(NodeContext& node, const Dim& trips, const Values& initial, LoopBody body);

}  // namespace keel::onnx
