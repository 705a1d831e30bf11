// Multiplies constants at load with the GEMM kernels, which are many times faster than the reference evaluator.
#include <array>
#include <utility>

#include "backends/cpu/ops/operations.h"
#include "backends/cpu/patterns/patterns.h"
#include "compiler/passes/fold_products.h"
#include "compiler/planning/describe.h"
#include "compiler/planning/host_constants.h"
#include "os/memory.h"

namespace keel::cpu {
namespace {

// b is [n, k].
Tensor multiplied(const Machine& machine, const op::MatMul& matmul, const Value& a, const Value& b,
                  const Shape& shape) {
  const Dim& n = b.dim(0);
  const Dim& k = b.dim(1);
  const bool is_transposed = b.as<op::Transpose>() != nullptr;
  const operation::MatMul op{.batch = 1,
                             .m = floor_div(a.size(), k),
                             .n = n,
                             .k = k,
                             .a_row_stride = k,
                             .b_row_stride = is_transposed ? 1 : k,
                             .b_k_stride = is_transposed ? n : 1,
                             .epilogue = compiler::describe(matmul.epilogue)};
  const std::unique_ptr<Kernel> kernel = make_kernel(machine, op, nullptr);
  const std::unique_ptr<Launch> launch = kernel->bind({});
  const Tensor input = compiler::evaluate_in_place(a, true);
  const Tensor weights = compiler::evaluate_in_place(is_transposed ? b.operand(0) : b, true);
  Tensor result(DType::F32, keel::evaluate(shape, {}));
  const std::array<void*, 5> operands{input.data(), weights.data(), nullptr, nullptr, result.data()};
  const std::unique_ptr<Stream> stream = make_device(machine, "")->make_stream();
  const StreamScope scope(*stream);
  launch->run(*stream, operands, os::allocate(launch->workspace_bytes()).get());
  return result;
}

}  // namespace

Graph fold_constant_matmuls(const Machine& machine, Graph graph) {
  // Beyond this a small file could make loading slow.
  constexpr double kMostProducts = 1e10;
  const auto multiply = [&](const op::MatMul& matmul, Value a, Value b, const Shape& shape) {
    return multiplied(machine, matmul, cast(a, DType::F32), cast(b, DType::F32), shape);
  };
  return passes::fold_constant_products(std::move(graph), multiply, kMostProducts);
}

}  // namespace keel::cpu
