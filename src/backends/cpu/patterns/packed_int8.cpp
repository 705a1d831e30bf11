// Products with packed weights that may round their input to int8. Those of one input share a step, which rounds it
// once: a gate with the projection that it multiplies, or Q, K and V.
#include "backends/cpu/ops/packed_int8.h"

#include "backends/cpu/kernels/blockwise_table.h"
#include "backends/cpu/patterns/patterns.h"
#include "compiler/passes/projection_groups.h"
#include "compiler/planning/describe.h"
#include "ir/build.h"
#include "ir/packed_weights.h"

namespace keel::cpu {
namespace {

class PackedInt8Kind final : public CpuKind {
 public:
  explicit PackedInt8Kind(PackedInt8 product) : product_(std::move(product)) {}

  [[nodiscard]] std::string name() const override {
    return formatted("packed_int8 bits={}{}", product_.bits, product_.is_gated ? " gated" : "");
  }

  [[nodiscard]] bool packs(size_t index) const override {
    return index > 0 && (index - 1) % PackedInt8::kOperands <= PackedInt8::kZeroPoints;
  }

  [[nodiscard]] std::string text(const operation::Composite& /*op*/) const override {
    std::string text = formatted("{} block={} m={} k={}", name(), product_.block, product_.m, product_.k);
    for (const auto& [n, epilogue] : product_.projections) text += formatted(" n={}{}", n, to_string(epilogue));
    return text;
  }

  [[nodiscard]] std::optional<Operation> nearest(const operation::Composite& /*op*/) const override {
    Dim columns;
    for (const PackedInt8::Projection& projection : product_.projections) columns = columns + projection.n;
    return operation::MatMul{.batch = 1, .m = product_.m, .n = columns, .k = product_.k};
  }

  [[nodiscard]] std::unique_ptr<Kernel> make_kernel(const Machine& machine, const operation::Composite& /*op*/,
                                                    PackedOperands packed) const override {
    return cpu::make_kernel(machine, product_, packed);
  }

 private:
  PackedInt8 product_;
};

const PackedWeights& format_of(Ref product) { return *kind_of<PackedWeights>(packed_weights_of(product)); }

bool may_round_input(Ref product) {
  const Ref weights = packed_weights_of(product);
  if (!weights || product.dtype() != DType::F32 || !format_of(product).allows_int8) return false;
  const Ref zero_points = weights.input(PackedWeights::kZeroPoints);
  return weights.input(PackedWeights::kBytes).is_constant() && weights.input(PackedWeights::kScales).is_constant() &&
         (!zero_points || (zero_points.is_constant() && zero_points.dtype() == DType::U8)) &&
         packed_block_of(product) <= kLongestInt8Block;
}

Values add_projections(passes::Rewriter& rewriter, const std::vector<Ref>& products, bool is_gated) {
  const Ref input = products[0].input(operation::kInput);
  const PackedWeights& format = format_of(products[0]);
  PackedInt8 op{.m = product(std::span(input.shape()).first(input.rank() - 1)),
                .k = input.dim(-1).value(),
                .bits = format.bits,
                .block = packed_block_of(products[0]),
                .is_gated = is_gated};
  Values operands{rewriter(input)};
  for (const Ref& old : products) {
    const Values stored = rewriter.inputs(packed_weights_of(old));
    const Value bias = rewriter(old.input(operation::kBias));
    const Value residual = rewriter(old.input(operation::kResidual));
    operands.insert(operands.end(), {stored[PackedWeights::kBytes], cast(stored[PackedWeights::kScales], DType::F32),
                                     stored[PackedWeights::kZeroPoints], bias, residual});
    op.projections.push_back({old.dim(-1).value(), compiler::describe(old.as<op::MatMul>()->epilogue)});
    rewriter.builder().add_origins(old.node()->origins);
  }
  return add_composite(std::make_shared<PackedInt8Kind>(op), operands, [&](const Values& x) {
    const Value rounded = rounded_to_int8(x[0], op.block);
    Values results;
    for (const Ref& old : products) {
      const auto own = std::span(x).subspan(PackedInt8::index_of(results.size(), PackedInt8::kFields));
      const Value w = expanded_weights(format, own[PackedInt8::kFields], own[PackedInt8::kScales],
                                       own[PackedInt8::kZeroPoints], old.input(operation::kWeights).type());
      results.push_back(w.builder().add(old.node()->op,
                                        {rounded, w, own[PackedInt8::kBias], own[PackedInt8::kResidual]}, old.type()));
    }
    return is_gated ? Values{results[0] * results[1]} : results;
  });
}

class Int8Grouper final : public passes::ProjectionGrouper {
 public:
  // All of a step's weights are held twice while they are packed.
  static constexpr size_t kMostSiblings = 8;

  Int8Grouper() : ProjectionGrouper(kMostSiblings) {}

 private:
  bool takes(passes::Rewriter& /*rewriter*/, Ref matmul) override { return may_round_input(matmul); }
  bool go_together(Ref a, Ref b, bool /*gated*/) override {
    return format_of(a).bits == format_of(b).bits && packed_block_of(a) == packed_block_of(b);
  }
  Values add(passes::Rewriter& rewriter, const std::vector<Ref>& matmuls, bool gated) override {
    return add_projections(rewriter, matmuls, gated);
  }
};

}  // namespace

Graph multiply_packed_in_int8(const Graph& graph) {
  Int8Grouper grouper;
  return passes::rewrite(graph, [&](passes::Rewriter& rewriter, Ref old) { return grouper.grouped(rewriter, old); });
}

}  // namespace keel::cpu
