// The convolutions of a dense block, which read a run of the channels of its one buffer.
#include "compiler/passes/dense_blocks.h"

#include "backends/cuda/ops/strided_conv.h"
#include "backends/cuda/patterns/patterns.h"
#include "compiler/planning/describe.h"
#include "ir/composite.h"

namespace keel::cuda {
namespace {

class StridedConvKind final : public GpuKind {
 public:
  StridedConvKind(op::Conv conv, int64_t alignment) : conv_(std::move(conv)), alignment_(alignment) {}

  [[nodiscard]] std::string name() const override { return "strided_conv"; }

  [[nodiscard]] bool reads_strided(size_t index, const operation::Operand& operand) const override {
    return index == operation::kInput && passes::is_run_of_channels(operand) &&
           (operand.pitch() * size_of(operand.dtype)).divisible_by(alignment_);
  }

  [[nodiscard]] std::string text(const operation::Composite& op) const override {
    return formatted("{} +strided={}", keel::to_string(common(op)), op.operands[operation::kInput].pitch());
  }
  [[nodiscard]] std::optional<Operation> nearest(const operation::Composite& op) const override { return common(op); }

  [[nodiscard]] std::unique_ptr<Kernel> make_kernel(KernelLoader& loader,
                                                    const operation::Composite& op) const override {
    return cuda::make_kernel(loader, StridedConv{common(op), op.operands[operation::kInput].pitch().value()});
  }

 private:
  [[nodiscard]] operation::Conv common(const operation::Composite& op) const {
    return compiler::describe(conv_, op.operands, op.results[0]);
  }

  op::Conv conv_;
  int64_t alignment_;
};

}  // namespace

bool is_strided_conv(Ref value) { return kind_of<StridedConvKind>(value) != nullptr; }

Graph share_dense_blocks(const Graph& graph, const PatternContext& context) {
  return passes::share_dense_blocks(graph, [&](const op::Conv& conv) {
    return std::make_shared<StridedConvKind>(conv, context.rules.traits().alignment);
  });
}

}  // namespace keel::cuda
