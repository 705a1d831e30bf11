#include "ir/packed_weights.h"

#include "backends/cpu/ops/packed_matmul.h"
#include "backends/cpu/patterns/patterns.h"
#include "compiler/planning/describe.h"
#include "ir/build.h"

namespace keel::cpu {
namespace {

class PackedMatMulKind final : public CpuKind {
 public:
  PackedMatMulKind(int64_t bits, op::Epilogue epilogue) : bits_(bits), epilogue_(std::move(epilogue)) {}

  [[nodiscard]] std::string name() const override { return formatted("packed_matmul bits={}", bits_); }

  [[nodiscard]] std::string text(const operation::Composite& op) const override {
    const PackedMatMul product = product_of(op);
    return formatted("{} block={} m={} n={} k={}{}", name(), product.block, product.m, product.n, product.k,
                     to_string(product.epilogue));
  }

  [[nodiscard]] std::optional<Operation> nearest(const operation::Composite& op) const override {
    const PackedMatMul product = product_of(op);
    return operation::MatMul{.batch = 1, .m = product.m, .n = product.n, .k = product.k};
  }

  [[nodiscard]] std::unique_ptr<Kernel> make_kernel(const Machine& machine, const operation::Composite& op,
                                                    PackedOperands /*packed*/) const override {
    return cpu::make_kernel(machine, product_of(op));
  }

 private:
  [[nodiscard]] PackedMatMul product_of(const operation::Composite& op) const {
    const Shape& y = op.results[0].shape;
    return {.m = product(std::span(y).first(y.size() - 1)),
            .n = y.back().value(),
            .k = op.operands[operation::kInput].shape.back().value(),
            .bits = bits_,
            .block = op.operands[operation::kWeights].shape[2].value() * 8 / bits_,
            .epilogue = compiler::describe(epilogue_)};
  }

  int64_t bits_;
  op::Epilogue epilogue_;
};

Value packed_matmul(passes::Rewriter& rewriter, Ref old) {
  const Ref weights = packed_weights_of(old);
  if (!weights || old.dtype() != DType::F32) return {};
  const PackedWeights& format = *kind_of<PackedWeights>(weights);
  const Values stored = rewriter.inputs(weights);
  const Value zero_points = stored[PackedWeights::kZeroPoints];
  Values operands = rewriter.inputs(old);
  operands[operation::kWeights] = stored[PackedWeights::kBytes];
  operands.push_back(cast(stored[PackedWeights::kScales], DType::F32));
  operands.push_back(zero_points ? cast(zero_points, DType::F32) : Value());
  const auto body = [&](const Values& x) {
    const Value w = expanded_weights(format, x[operation::kWeights], x[PackedMatMul::kScales],
                                     x[PackedMatMul::kZeroPoints], old.input(1).type());
    return Values{w.builder().add(old.node()->op, {x[0], w, x[operation::kBias], x[operation::kResidual]}, old.type())};
  };
  const auto kind = std::make_shared<PackedMatMulKind>(format.bits, old.as<op::MatMul>()->epilogue);
  return add_composite(kind, operands, body)[0];
}

}  // namespace

Graph multiply_packed_weights(const Graph& graph) {
  return passes::rewrite(graph, [](passes::Rewriter& rewriter, Ref old) { return packed_matmul(rewriter, old); });
}

}  // namespace keel::cpu
