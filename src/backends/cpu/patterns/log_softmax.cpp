// LogSoftmax of long rows in one kernel. Its body takes three regions, and sums in float64.
#include "ir/log_softmax.h"

#include "backends/cpu/patterns/patterns.h"
#include "ir/composite.h"

namespace keel::cpu {
namespace {

class LogSoftmaxKind final : public CpuKind {
 public:
  [[nodiscard]] std::string name() const override { return LogSoftmax().name(); }

  [[nodiscard]] std::unique_ptr<Kernel> make_kernel(const Machine& machine, const operation::Composite& op,
                                                    PackedOperands /*packed*/) const override {
    return kernel_of([machine, shape = op.results[0].shape](SymbolValues symbols) {
      const int64_t columns = shape.back().evaluate(symbols);
      const Split split(machine, product(shape).evaluate(symbols) / columns, static_cast<double>(columns + 100));
      return launch_of("log softmax", 0, [=](const Call& call) {
        split.run(call.team, [&](int64_t first, int64_t end, int /*seat*/) {
          for (int64_t at = first * columns; at < end * columns; at += columns)
            machine.kernels->log_softmax(call.operand<float>(0) + at, columns, call.operand<float>(1) + at);
        });
      });
    });
  }
};

}  // namespace

Graph take_log_softmaxes(const Graph& graph) {
  return passes::rewrite(graph, [](passes::Rewriter& rewriter, Ref old) {
    // Regions do better with short rows, and with rows that are not contiguous.
    constexpr int64_t kLeastColumns = 256;
    if (kind_of<LogSoftmax>(old) == nullptr || old.dtype() != DType::F32 ||
        !provably_at_most(kLeastColumns, old.dim(-1)) || old.input(0).as<op::Transpose>() != nullptr)
      return Value();
    return add_composite({std::make_shared<LogSoftmaxKind>(), old.as<op::Composite>()->body}, rewriter.inputs(old))[0];
  });
}

}  // namespace keel::cpu
