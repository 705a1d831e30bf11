// Takes the imported attention with a KV cache as it is, unless it has a bias.
#include "backends/cpu/ops/cached_attention.h"

#include "backends/cpu/patterns/patterns.h"
#include "ir/composite.h"

namespace keel::cpu {
namespace {

class CachedAttentionKind final : public CpuKind {
 public:
  explicit CachedAttentionKind(CachedAttention form) : form_(std::move(form)) {}

  [[nodiscard]] std::string name() const override { return form_.name(); }
  [[nodiscard]] std::vector<std::string> faults() const override { return CachedAttention::faults(); }

  // Q, K and V are often parts of one projection.
  [[nodiscard]] bool reads_strided(size_t index, const operation::Operand& operand) const override {
    return index <= CachedAttention::kValues && operand.strides.back() == 1;
  }

  [[nodiscard]] std::optional<size_t> tied_operand(size_t result) const override {
    if (result == CachedAttention::kMixed) return std::nullopt;
    return result == CachedAttention::kPresentKeys ? CachedAttention::kPastKeys : CachedAttention::kPastValues;
  }

  [[nodiscard]] std::unique_ptr<Kernel> make_kernel(const Machine& machine, const operation::Composite& op,
                                                    PackedOperands /*packed*/) const override {
    return cpu::make_kernel(machine, form_, op);
  }

 private:
  CachedAttention form_;
};

}  // namespace

Graph take_cached_attention(const Graph& graph) {
  return passes::rewrite_nodes(graph, [](passes::Rewriter& rewriter, const Node& old) {
    const auto* form = kind_of<CachedAttention>(old.op);
    if (form == nullptr || old.inputs[CachedAttention::kBias] != kAbsent) return Values();
    return add_composite({std::make_shared<CachedAttentionKind>(*form), std::get<op::Composite>(old.op).body},
                         rewriter.inputs(old));
  });
}

}  // namespace keel::cpu
