// Gives the imported recurrent layers their kernel.
#include "backends/cpu/ops/recurrent.h"

#include "backends/cpu/patterns/patterns.h"
#include "compiler/passes/recurrent_kind.h"

namespace keel::cpu {
namespace {

class CpuRecurrentLayer final : public passes::RecurrentKind<CpuKind> {
 public:
  using RecurrentKind::RecurrentKind;

  [[nodiscard]] bool packs(size_t index) const override {
    return index == RecurrentLayer::kWeights || index >= RecurrentLayer::kScales;
  }

  [[nodiscard]] std::unique_ptr<Kernel> make_kernel(const Machine& machine, const operation::Composite& op,
                                                    PackedOperands packed) const override {
    return make_recurrent_kernel(machine, rules(), op, packed);
  }
};

}  // namespace

Graph take_recurrent_layers(const Graph& graph) {
  return passes::rewrite_nodes(graph, [](passes::Rewriter& rewriter, const Node& old) {
    const auto* layer = kind_of<RecurrentLayer>(old.op);
    if (layer == nullptr) return Values();
    return add_composite({std::make_shared<CpuRecurrentLayer>(layer->rules), std::get<op::Composite>(old.op).body},
                         rewriter.inputs(old));
  });
}

}  // namespace keel::cpu
