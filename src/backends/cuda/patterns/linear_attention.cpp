// Gives linear attention and its convolution their kernels, which may update a state where it lies.
#include "backends/cuda/ops/linear_attention.h"

#include <algorithm>
#include <utility>

#include "backends/cuda/patterns/patterns.h"

namespace keel::cuda {
namespace {

// The second result is the update of the operand `kState`, and the first `kStrided` operands may be parts of others.
template <class Form, size_t kState, size_t kStrided>
class GpuStateKind final : public GpuKind {
 public:
  explicit GpuStateKind(Form form) : form_(std::move(form)) {}

  [[nodiscard]] std::string name() const override { return form_.name(); }
  [[nodiscard]] bool is_repeatable_in_place() const override { return false; }
  [[nodiscard]] bool stops_at_faults() const override { return false; }

  [[nodiscard]] std::optional<size_t> tied_operand(size_t result) const override {
    return result == 1 ? std::optional(kState) : std::nullopt;
  }

  [[nodiscard]] bool reads_strided(size_t index, const operation::Operand& operand) const override {
    return index < kStrided && operand.strides.back() == 1 &&
           std::ranges::all_of(operand.strides, [](const Dim& stride) { return stride.range().low >= 0; });
  }

  [[nodiscard]] std::unique_ptr<Kernel> make_kernel(KernelLoader& loader,
                                                    const operation::Composite& op) const override {
    return cuda::make_kernel(loader, form_, op);
  }

 private:
  Form form_;
};

// Null if the node has no kernel.
std::shared_ptr<GpuKind> state_kind(const Graph& graph, const Node& node) {
  const auto operand = [&](size_t index) { return Ref(graph, node.inputs[index]); };
  if (const auto* conv = kind_of<CausalConv>(node.op)) {
    if (register_type(operand(CausalConv::kInput).dtype()) != DType::F32) return nullptr;
    return std::make_shared<GpuStateKind<CausalConv, CausalConv::kPast, 1>>(*conv);
  }
  const auto* form = kind_of<LinearRecurrence>(node.op);
  if (form == nullptr || !form->suits_kernels(graph, node)) return nullptr;
  const Ref queries = operand(LinearRecurrence::kQueries);
  const int64_t readers = queries.dim(2).value() / operand(LinearRecurrence::kValues).dim(2).value();
  if (!has_recurrence_kernel(queries.dim(3).value(), std::max<int64_t>(readers, 1))) return nullptr;
  return std::make_shared<GpuStateKind<LinearRecurrence, LinearRecurrence::kState, LinearRecurrence::kState>>(*form);
}

}  // namespace

Graph take_linear_attention(const Graph& graph, const PatternContext& /*context*/) {
  return passes::rewrite_nodes(graph, [](passes::Rewriter& rewriter, const Node& old) {
    const std::shared_ptr<GpuKind> kind = state_kind(rewriter.source(), old);
    return kind ? add_composite({kind, std::get<op::Composite>(old.op).body}, rewriter.inputs(old)) : Values();
  });
}

}  // namespace keel::cuda
