#include "compiler/planning/constant_budget.h"

#include "base/checked.h"
#include "os/memory.h"
#include "reference/folding_limit.h"

namespace keel::compiler {
namespace {

struct ConstantBytes {
  int64_t in_model = 0;
  int64_t in_plan = 0;

  void add(const Graph& graph, passes::Fusions& fusions) {
    const std::vector<bool>& stored = fusions.of(graph).stored;
    // A constant on the way to another is dropped as soon as that one is made.
    std::vector<bool> read_by_a_run(graph.values.size());
    for (const ValueId output : graph.outputs) read_by_a_run[output] = true;
    for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
      for (const auto* nested : nested_graphs(node->op)) add(**nested, fusions);
      const Ref value(graph, node->outputs.empty() ? kAbsent : node->outputs[0]);
      if (value && value.is_constant()) {
        if (is<op::Constant>(node->op)) in_model += reference::constant_bytes(value);
        if (!read_by_a_run[value.id()]) continue;
        if (stored[value.id()]) {
          in_plan = checked_add(in_plan, reference::constant_bytes(value));
          continue;
        }
      }
      for (const ValueId input : node->inputs) {
        if (input != kAbsent) read_by_a_run[input] = true;
      }
    }
  }
};

}  // namespace

void check_constants(const Graph& graph, passes::Fusions& fusions, bool on_host) {
  ConstantBytes bytes;
  bytes.add(graph, fusions);
  reference::check_folded_bytes(bytes.in_plan, bytes.in_model);
  if (on_host) os::check_room(bytes.in_plan);
}

}  // namespace keel::compiler
