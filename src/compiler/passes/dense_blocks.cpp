#include "compiler/passes/dense_blocks.h"

#include <algorithm>
#include <ranges>

#include "ir/build.h"
#include "ir/composite.h"
#include "ir/view.h"

namespace keel::passes {
namespace {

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

Value read_in_place(Rewriter& rewriter, Ref old, StridedConvMaker make_kind) {
  if (!is_plain_conv(old)) return {};
  const Ref image = old.input(operation::kInput).unreshaped();
  if (!joins_channels(image) || std::ranges::count_if(rewriter.users(image), joins_channels) != 1) return {};
  const auto body = [&](const Values& x) { return Values{x[0].builder().add(old.node()->op, x, old.type())}; };
  return add_composite(make_kind(*old.as<op::Conv>()), rewriter.inputs(old), body)[0];
}

}  // namespace

bool is_plain_conv(Ref value) {
  const auto* conv = value.as<op::Conv>();
  return conv != nullptr && conv->groups * conv->merged_groups == 1;
}

bool is_run_of_channels(const operation::Operand& image) {
  const Dim stride = image.pitch();
  return stride.is_constant() && provably_at_most(image.shape[3], stride) &&
         image.strides == dense_layout(with_dim(image.shape, 3, stride)).strides;
}

Graph share_dense_blocks(const Graph& graph, StridedConvMaker make_kind) {
  const Graph nested = rewrite(graph, [](Rewriter& rewriter, Ref old) { return nest_prefix(rewriter, old); });
  return rewrite(nested, [&](Rewriter& rewriter, Ref old) { return read_in_place(rewriter, old, make_kind); });
}

}  // namespace keel::passes
