// The convolutions of a dense block, which read a run of the channels of its one buffer.
#include "compiler/passes/dense_blocks.h"

#include "backends/cpu/ops/product.h"
#include "backends/cpu/patterns/patterns.h"
#include "compiler/planning/describe.h"
#include "ir/composite.h"

namespace keel::cpu {
namespace {

class StridedConvKind final : public CpuKind {
 public:
  explicit StridedConvKind(op::Conv conv) : conv_(std::move(conv)) {}

  [[nodiscard]] std::string name() const override { return "strided_conv"; }
  [[nodiscard]] bool packs(size_t index) const override { return index == operation::kWeights; }
  [[nodiscard]] bool reads_strided(size_t index, const operation::Operand& operand) const override {
    return index == operation::kInput && passes::is_run_of_channels(operand);
  }
  [[nodiscard]] std::optional<Operation> nearest(const operation::Composite& op) const override { return common(op); }

  [[nodiscard]] std::unique_ptr<Kernel> make_kernel(const Machine& machine, const operation::Composite& op,
                                                    PackedOperands packed) const override {
    return make_product_kernel(machine, common(op), static_cast<const float*>(packed[operation::kWeights]),
                               {.input = 1, .output = 1}, op.operands[operation::kInput].pitch().value());
  }

 private:
  [[nodiscard]] operation::Conv common(const operation::Composite& op) const {
    return compiler::describe(conv_, op.operands, op.results[0]);
  }

  op::Conv conv_;
};

}  // namespace

bool is_strided_conv(Ref value) { return kind_of<StridedConvKind>(value) != nullptr; }

Graph share_dense_blocks(const Graph& graph) {
  return passes::share_dense_blocks(graph,
                                    [](const op::Conv& conv) { return std::make_shared<StridedConvKind>(conv); });
}

}  // namespace keel::cpu
