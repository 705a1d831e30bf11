// Gives the imported recurrent layers of floats their kernel, whose weights are padded to whole slices.
#include "backends/cuda/ops/recurrent.h"

#include "backends/cuda/kernels/recurrent.h"
#include "backends/cuda/patterns/patterns.h"
#include "base/checked.h"
#include "compiler/passes/recurrent_kind.h"

namespace keel::cuda {
namespace {

class GpuRecurrentLayer final : public passes::RecurrentKind<GpuKind> {
 public:
  using RecurrentKind::RecurrentKind;

  [[nodiscard]] std::unique_ptr<Kernel> make_kernel(KernelLoader& loader,
                                                    const operation::Composite& op) const override {
    return make_recurrent_kernel(loader, rules(), op);
  }
};

}  // namespace

Graph take_recurrent_layers(const Graph& graph, const PatternContext& /*context*/) {
  return passes::rewrite_nodes(graph, [](passes::Rewriter& rewriter, const Node& old) {
    const auto* layer = kind_of<RecurrentLayer>(old.op);
    if (layer == nullptr || old.inputs[RecurrentLayer::kScales] != kAbsent) return Values();
    Values operands = rewriter.inputs(old);
    Value& weights = operands[RecurrentLayer::kWeights];
    const Shape shape = weights.shape();
    const int64_t units = shape[2].value();
    const int64_t padded = round_up(units, kSliceDepth);
    weights = reshape(weights, {shape[0], gate_count(layer->rules.cell), units, units});
    weights = pad_zeros(pad_zeros(weights, 2, 0, padded), 3, 0, padded);
    return add_composite(std::make_shared<GpuRecurrentLayer>(layer->rules), operands, [&](Values given) {
      Value& own = given[RecurrentLayer::kWeights];
      own = reshape(slice(slice(own, 2, 0, units), 3, 0, units), shape);
      return inline_body(std::get<op::Composite>(old.op), given);
    });
  });
}

}  // namespace keel::cuda
