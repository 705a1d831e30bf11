// Gives attention with a KV cache its kernel.
#include "backends/cuda/ops/cached_attention.h"

#include <utility>

#include "backends/cuda/ops/split_attention.h"
#include "backends/cuda/patterns/patterns.h"
#include "ir/composite.h"

namespace keel::cuda {
namespace {

class GpuCachedAttention final : public GpuKind {
 public:
  explicit GpuCachedAttention(CachedAttention form) : form_(std::move(form)) {}

  [[nodiscard]] std::string name() const override { return form_.name(); }
  [[nodiscard]] std::vector<std::string> faults() const override { return CachedAttention::faults(); }

  [[nodiscard]] bool reads_strided(size_t index, const operation::Operand& operand) const override {
    return (index <= CachedAttention::kValues || index == CachedAttention::kBias) && operand.strides.back() == 1;
  }

  [[nodiscard]] std::optional<size_t> tied_operand(size_t result) const override {
    if (result == CachedAttention::kMixed) return std::nullopt;
    return result == CachedAttention::kPresentKeys ? CachedAttention::kPastKeys : CachedAttention::kPastValues;
  }

  [[nodiscard]] std::string text(const operation::Composite& op) const override {
    return formatted("cached_{}{}{}", keel::to_string(Operation(attention_within(form_, op))),
                     op.operands[CachedAttention::kQueryNorm] ? " +norms" : "",
                     op.operands[CachedAttention::kCosines] ? " +rotary" : "");
  }

  [[nodiscard]] std::optional<Operation> nearest(const operation::Composite& op) const override {
    return attention_within(form_, op);
  }

  [[nodiscard]] std::unique_ptr<Kernel> make_kernel(KernelLoader& loader,
                                                    const operation::Composite& op) const override {
    return cuda::make_kernel(loader, form_, op);
  }

 private:
  CachedAttention form_;
};

}  // namespace

Graph take_cached_attention(const Graph& graph, const PatternContext& /*context*/) {
  return passes::rewrite_nodes(graph, [](passes::Rewriter& rewriter, const Node& old) {
    const auto* form = kind_of<CachedAttention>(old.op);
    const Ref q = form != nullptr ? Ref(rewriter.source(), old.inputs[CachedAttention::kQueries]) : Ref();
    if (!q || !attention::has_split_kernel(q.dtype(), q.dim(3).value())) return Values();
    return add_composite({std::make_shared<GpuCachedAttention>(*form), std::get<op::Composite>(old.op).body},
                         rewriter.inputs(old));
  });
}

}  // namespace keel::cuda
