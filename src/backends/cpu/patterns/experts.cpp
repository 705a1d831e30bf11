// Gives the imported product with chosen experts a kernel, which multiplies all the rows of one expert together.
#include "backends/cpu/ops/experts.h"

#include <utility>

#include "backends/cpu/patterns/patterns.h"
#include "ir/expert_product.h"

namespace keel::cpu {
namespace {

class ExpertsKind final : public CpuKind {
 public:
  explicit ExpertsKind(ExpertProduct product) : product_(std::move(product)) {}

  [[nodiscard]] std::string name() const override { return product_.name(); }

  // Floats are rearranged into panels at load. Packed weights are read where the model has them.
  [[nodiscard]] bool packs(size_t index) const override {
    return index == ExpertProduct::kWeights && product_.bits == 0;
  }

  [[nodiscard]] std::unique_ptr<Kernel> make_kernel(const Machine& machine, const operation::Composite& op,
                                                    PackedOperands packed) const override {
    return make_experts_kernel(machine, product_, op, packed);
  }

 private:
  ExpertProduct product_;
};

bool suits_experts_kernel(const ExpertProduct& product, const Values& operands) {
  const Value x = operands[ExpertProduct::kInput];
  const Value weights = operands[ExpertProduct::kWeights];
  if (register_type(x.dtype()) != DType::F32 || !weights.is_constant() || weights.size() == 0) return false;
  return product.bits == 0 || (weights.dim(3).value() * 8 / product.bits) % 16 == 0;
}

}  // namespace

Graph group_rows_by_expert(const Graph& graph) {
  return passes::rewrite(graph, [](passes::Rewriter& rewriter, Ref old) {
    const auto* product = kind_of<ExpertProduct>(old);
    if (product == nullptr) return Value();
    Values operands = rewriter.inputs(old);
    if (!suits_experts_kernel(*product, operands)) return Value();
    for (size_t index = 0; index < operands.size(); ++index) {
      const bool holds_reals =
          index != ExpertProduct::kChosen && (index != ExpertProduct::kWeights || product->bits == 0);
      if (holds_reals && operands[index]) operands[index] = cast(operands[index], DType::F32);
    }
    ExpertProduct plain = *product;
    plain.swiglu.reset();
    // The body says what the kernel must compute from these operands.
    const Value y = add_composite(std::make_shared<ExpertsKind>(plain), operands,
                                  [&](const Values& given) { return Values{expert_product(plain, given)}; })[0];
    return product->swiglu ? cast(gated_pairs(*product->swiglu, y), old.dtype()) : y;
  });
}

}  // namespace keel::cpu
