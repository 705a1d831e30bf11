// A concatenation that is not fused costs a launch for each part that no other kernel writes in place.
#include <algorithm>

#include "backends/cuda/ops/concat.h"
#include "backends/cuda/patterns/patterns.h"
#include "compiler/passes/fuse.h"
#include "ir/composite.h"

namespace keel::cuda {
namespace {

class ConcatKind final : public GpuKind {
 public:
  explicit ConcatKind(int axis) : axis_(axis) {}

  [[nodiscard]] std::string name() const override { return "concat"; }
  [[nodiscard]] std::string text(const operation::Composite& op) const override {
    return formatted("concat {} {} elements from {} parts", op.results[0].dtype, keel::product(op.results[0].shape),
                     op.operands.size());
  }
  [[nodiscard]] std::unique_ptr<Kernel> make_kernel(KernelLoader& loader,
                                                    const operation::Composite& op) const override {
    Concatenation joined{op.results[0].dtype, keel::product(subshape(op.results[0].shape, 0, axis_))};
    for (const operation::Operand& part : op.operands)
      joined.columns.push_back(keel::product(std::span(part.shape).subspan(axis_)));
    return cuda::make_kernel(loader, joined);
  }

 private:
  int axis_;
};

// Whether its parts would only be copied, since they are inputs, constants or the results of kernels.
bool only_copies(Ref concat, const passes::Fusion& fusion) {
  return !fusion.results.contains(concat.id()) && std::ranges::all_of(concat.node()->inputs, [&](ValueId id) {
    const Ref part = Ref(concat.graph(), id).unreshaped();
    return part.is_constant() || part.node() == nullptr ||
           (!is_fusable(part.node()->op) && !fusion.results.contains(part.id()));
  });
}

}  // namespace

Graph join_long_concats(const Graph& graph, const PatternContext& context) {
  passes::Fusions fusions(context.rules);
  return passes::rewrite(graph, [&](passes::Rewriter& rewriter, Ref old) {
    const auto* joined = old.as<op::Concat>();
    if (joined == nullptr || old.node()->inputs.size() <= context.rules.traits().most_fused_parts ||
        !only_copies(old, fusions.of(old.graph())))
      return Value();
    const auto body = [&](const Values& parts) { return Values{concat(parts, joined->axis)}; };
    return add_composite(std::make_shared<ConcatKind>(joined->axis), rewriter.inputs(old), body)[0];
  });
}

}  // namespace keel::cuda
