// Gives the imported forests a kernel, whose memory does not grow with the samples times the trees.
#include "backends/cpu/ops/forest.h"

#include <limits>

#include "backends/cpu/patterns/patterns.h"
#include "ir/composite.h"
#include "reference/evaluate.h"

namespace keel::cpu {
namespace {

class ForestKind final : public CpuKind {
 public:
  explicit ForestKind(ForestScores forest) : forest_(std::move(forest)) {}

  [[nodiscard]] std::string name() const override { return forest_.name(); }
  [[nodiscard]] bool packs(size_t index) const override {
    return index != ForestScores::kSamples && index != ForestScores::kValues;
  }

  [[nodiscard]] std::unique_ptr<Kernel> make_kernel(const Machine& machine, const operation::Composite& op,
                                                    PackedOperands packed) const override {
    return make_forest_kernel(machine, forest_, op, packed);
  }

 private:
  ForestScores forest_;
};

bool fits_int32(Value table) {
  constexpr int64_t kMost = std::numeric_limits<int32_t>::max();
  return table.size().value() <= kMost && std::ranges::max(reference::evaluate_constant(table).integers()) <= kMost;
}

}  // namespace

Graph take_forests(const Graph& graph) {
  return passes::rewrite(graph, [](passes::Rewriter& rewriter, Ref old) {
    const auto* forest = kind_of<ForestScores>(old);
    if (forest == nullptr) return Value();
    const Values operands = rewriter.inputs(old);
    if (!fits_int32(operands[ForestScores::kFeatures])) return Value();
    return add_composite({std::make_shared<ForestKind>(*forest), old.as<op::Composite>()->body}, operands)[0];
  });
}

}  // namespace keel::cpu
