// Gives the parts of a mixture of experts their kernels.
#include "backends/cuda/ops/experts.h"

#include <utility>

#include "backends/cuda/kernels/experts/params.h"
#include "backends/cuda/ops/gemv.h"
#include "backends/cuda/patterns/patterns.h"
#include "base/checked.h"

namespace keel::cuda {
namespace {

template <class Form>
class GpuExpertsKind final : public GpuKind {
 public:
  explicit GpuExpertsKind(Form form) : form_(std::move(form)) {}

  [[nodiscard]] std::string name() const override { return form_.name(); }

  [[nodiscard]] std::unique_ptr<Kernel> make_kernel(KernelLoader& loader,
                                                    const operation::Composite& op) const override {
    return cuda::make_kernel(loader, form_, op);
  }

 private:
  Form form_;
};

bool has_experts_kernel(const ExpertProduct& form, Value x, Value weights) {
  if (register_type(x.dtype()) != DType::F32 || !is_static(weights.shape()) || weights.size() == 0 ||
      weights.dim(0).value() > experts::kMostSortedExperts)
    return false;
  return form.bits == 0 ? register_type(weights.dtype()) == DType::F32
                        : (weights.dim(3) * (8 / form.bits)).divisible_by(form.is_float4 ? 32 : 16);
}

Value with_experts_kernel(const ExpertProduct& form, Values operands, const Machine& machine) {
  Value& x = operands[ExpertProduct::kInput];
  Value& weights = operands[ExpertProduct::kWeights];
  if (!has_experts_kernel(form, x, weights)) return {};
  const auto convert = [&](ExpertProduct::Operand which, DType dtype) {
    if (operands[which]) operands[which] = cast(operands[which], dtype);
  };
  if (form.bits == 0 && is_half(x.dtype())) convert(ExpertProduct::kWeights, x.dtype());
  if (gemv_tier(machine, x.dtype()) == Tier::Fma) convert(ExpertProduct::kInput, DType::F32);
  convert(ExpertProduct::kScales, x.dtype());
  convert(ExpertProduct::kBias, DType::F32);
  if (form.bits == 0) {
    const int64_t k = round_up(weights.dim(2).value(), gemv::kVectorBytes / size_of(weights.dtype()));
    x = pad_zeros(x, 1, 0, k);
    weights = pad_zeros(weights, 2, 0, k);
  }
  return add_composite(std::make_shared<GpuExpertsKind<ExpertProduct>>(form), operands,
                       [&](const Values& given) { return Values{expert_product(form, given)}; })[0];
}

}  // namespace

Graph take_expert_routing(const Graph& graph, const PatternContext& /*context*/) {
  return passes::rewrite_nodes(graph, [](passes::Rewriter& rewriter, const Node& old) {
    const auto* form = kind_of<ExpertRouting>(old.op);
    if (form == nullptr) return Values();
    const Values operands = rewriter.inputs(old);
    const Value scores = operands[ExpertRouting::kScores];
    if (register_type(scores.dtype()) != DType::F32 || !scores.dim(1).is_constant() ||
        scores.dim(1).value() > experts::kMostRoutedExperts)
      return Values();
    return add_composite({std::make_shared<GpuExpertsKind<ExpertRouting>>(*form), std::get<op::Composite>(old.op).body},
                         operands);
  });
}

Graph take_expert_products(const Graph& graph, const PatternContext& context) {
  return passes::rewrite(graph, [&](passes::Rewriter& rewriter, Ref old) {
    const auto* form = kind_of<ExpertProduct>(old);
    const Value y = form != nullptr ? with_experts_kernel(*form, rewriter.inputs(old), context.machine) : Value();
    return y ? cast(y, old.dtype()) : y;
  });
}

}  // namespace keel::cuda
