// Norm and Softmax, shared between threads by rows.
#include "backends/cpu/ops/group_norm.h"
#include "backends/cpu/ops/operations.h"

namespace keel::cpu {

std::unique_ptr<Kernel> make_kernel(const Machine& machine, const operation::Norm& op) {
  ensure_float32(op.input);
  ensure_float32(op.output);
  if (op.grouping) return make_group_norm_kernel(machine, op, *op.grouping);
  return kernel_of([=](SymbolValues symbols) {
    const int64_t columns = op.columns.evaluate(symbols);
    const Split split(machine, op.rows.evaluate(symbols), static_cast<double>(columns + 100));
    return launch_of("norm", 0, [=](const Call& call) {
      // Beside such an epsilon a subnormal variance counts for nothing.
      const os::FloatModeScope mode(op.epsilon > 1e-30F ? os::FloatMode::FlushSubnormals : os::FloatMode::Standard);
      split.run(call.team, [&](int64_t first, int64_t end, int /*seat*/) {
        const int64_t at = first * columns;
        machine.kernels->norm(
            {columns, call.operand<float>(1), call.operand<float>(2), op.epsilon, op.centred, end - first},
            call.operand<float>(0) + at, call.operand<float>(3) + at);
      });
    });
  });
}

std::unique_ptr<Kernel> make_kernel(const Machine& machine, const operation::Softmax& op) {
  ensure_float32(op.dtype);
  return kernel_of([=](SymbolValues symbols) {
    const int64_t columns = op.columns.evaluate(symbols);
    const Split split(machine, op.rows.evaluate(symbols), static_cast<double>((2 * columns) + 100));
    return launch_of("softmax", 0, [=](const Call& call) {
      const os::FloatModeScope mode(os::FloatMode::FlushSubnormals);
      split.run(call.team, [&](int64_t first, int64_t end, int /*seat*/) {
        const int64_t at = first * columns;
        machine.kernels->softmax({end - first, columns, columns}, call.operand<float>(0) + at,
                                 call.operand<float>(1) + at);
      });
    });
  });
}

}  // namespace keel::cpu
