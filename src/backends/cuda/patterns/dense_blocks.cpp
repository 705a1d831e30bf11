// In a dense block each convolution reads the concatenation of all the results before it. Once each concatenation is a
// part of the next, and the convolutions read through a stride, place_results keeps them all in the last one's buffer.
#include <algorithm>
#include <ranges>

#include "backends/cuda/ops/strided_conv.h"
#include "backends/cuda/patterns/patterns.h"
#include "compiler/planning/describe.h"
#include "ir/composite.h"
#include "ir/view.h"

namespace keel::cuda {
namespace {

using passes::Rewriter;

// That of the innermost axis of pixels that has one.
Dim pixel_stride_of(const operation::Operand& image) {
  for (size_t axis = 3; axis-- > 0;) {
    if (image.strides[axis] != 0) return image.strides[axis];
  }
  return image.shape[3];
}

class StridedConvKind final : public GpuKind {
 public:
  StridedConvKind(op::Conv conv, int64_t alignment) : conv_(std::move(conv)), alignment_(alignment) {}

  [[nodiscard]] std::string name() const override { return "strided_conv"; }

  [[nodiscard]] bool reads_strided(size_t index, const operation::Operand& operand) const override {
    if (index != operation::kInput) return false;
    const Dim stride = pixel_stride_of(operand);
    return stride.is_constant() && provably_at_most(operand.shape[3], stride) &&
           (stride * size_of(operand.dtype)).divisible_by(alignment_) &&
           operand.strides == dense_layout(with_dim(operand.shape, 3, stride)).strides;
  }

  [[nodiscard]] std::string text(const operation::Composite& op) const override {
    return formatted("{} +strided={}", keel::to_string(common(op)), pixel_stride_of(op.operands[operation::kInput]));
  }
  [[nodiscard]] std::optional<Operation> nearest(const operation::Composite& op) const override { return common(op); }

  [[nodiscard]] std::unique_ptr<Kernel> make_kernel(KernelLoader& loader,
                                                    const operation::Composite& op) const override {
    return cuda::make_kernel(loader, StridedConv{common(op), pixel_stride_of(op.operands[operation::kInput]).value()});
  }

 private:
  [[nodiscard]] operation::Conv common(const operation::Composite& op) const {
    return compiler::describe(conv_, op.operands, op.results[0]);
  }

  op::Conv conv_;
  int64_t alignment_;
};

bool joins_channels(Ref value) {
  const auto* concat = value.as<op::Concat>();
  return concat != nullptr && concat->axis == value.rank() - 1 && value.dim(-1).is_constant();
}

// How many convolutions take the value as their image, directly or through reshapes that keep its channels.
int convs_reading(const Rewriter& rewriter, Ref value) {
  int count = 0;
  for (const Ref& user : rewriter.users(value)) {
    if (is_plain_conv(user) && user.input(operation::kInput) == value) ++count;
    if (user.as<op::Reshape>() != nullptr && user.dim(-1) == value.dim(-1)) count += convs_reading(rewriter, user);
  }
  return count;
}

// Replaces the first parts of a concatenation by the latest one that has just those.
Value nest_prefix(Rewriter& rewriter, Ref old) {
  if (!joins_channels(old) || old.node()->inputs.size() <= 2) return {};
  const std::vector<ValueId>& parts = old.node()->inputs;
  for (const Ref& earlier : std::views::reverse(rewriter.users(old.input(0)))) {
    const std::vector<ValueId>& prefix = earlier.node()->inputs;
    if (earlier.id() >= old.id() || !joins_channels(earlier) || prefix.size() >= parts.size() ||
        !std::equal(prefix.begin(), prefix.end(), parts.begin()) || convs_reading(rewriter, earlier) == 0)
      continue;
    Values operands = rewriter.inputs(old);
    operands.erase(operands.begin() + 1, operands.begin() + std::ssize(prefix));
    operands[0] = rewriter(earlier);
    return rewriter.builder().add(old.node()->op, operands, old.type());
  }
  return {};
}

Value read_in_place(Rewriter& rewriter, Ref old, int64_t alignment) {
  if (!is_plain_conv(old)) return {};
  const Ref image = old.input(operation::kInput).unreshaped();
  if (!joins_channels(image) || std::ranges::count_if(rewriter.users(image), joins_channels) != 1) return {};
  const auto body = [&](const Values& x) { return Values{x[0].builder().add(old.node()->op, x, old.type())}; };
  return add_composite(std::make_shared<StridedConvKind>(*old.as<op::Conv>(), alignment), rewriter.inputs(old),
                       body)[0];
}

}  // namespace

bool is_strided_conv(Ref value) { return kind_of<StridedConvKind>(value) != nullptr; }

Graph share_dense_blocks(const Graph& graph, const PatternContext& context) {
  const Graph nested = passes::rewrite(graph, [](Rewriter& rewriter, Ref old) { return nest_prefix(rewriter, old); });
  return passes::rewrite(nested, [&](Rewriter& rewriter, Ref old) {
    return read_in_place(rewriter, old, context.rules.traits().alignment);
  });
}

}  // namespace keel::cuda
