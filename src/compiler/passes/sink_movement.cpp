#include <algorithm>

#include "base/overloaded.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/rewrite.h"
#include "ir/view.h"

namespace keel::passes {
namespace {

// Chains of movement are short; the bound keeps the recursion so in any graph.
constexpr int kLongestMovement = 8;

// Builds the node on the channels-last forms of the operands that have the result's rank.
template <class Build>
Value with_channels_last(Values operands, const Type& type, const Build& build) {
  const int rank = static_cast<int>(type.shape.size());
  const std::vector<int> order = moving_axis(rank, 1, rank - 1);
  for (Value& operand : operands) {
    if (operand.rank() == rank) operand = transpose(operand, order);
  }
  return transpose(build(operands, Type{type.dtype, permuted(type.shape, order)}), inverse(order));
}

// The reshape or transpose that all the operands but the scalars have just been through.
Value shared_movement(const Values& operands, const Type& type) {
  const auto first = std::ranges::find_if(operands, [](const Value& x) { return x.size() != 1; });
  if (first == operands.end() || first->node() == nullptr || !is<op::Reshape, op::Transpose>(first->node()->op))
    return {};
  const bool shared = std::ranges::all_of(operands, [&](const Value& x) {
    return x.size() == 1 || (x.node() != nullptr && x.node()->op == first->node()->op && x.shape() == type.shape &&
                             x.input(0).shape() == first->input(0).shape());
  });
  return shared ? *first : Value();
}

Value elementwise(const Op& op, Values operands, const Type& type, int depth) {
  Builder& builder = operands[0].builder();
  if (depth == 0) return builder.add(op, operands, type);
  if (const Value moved = shared_movement(operands, type)) {
    for (Value& operand : operands) operand = operand.size() == 1 ? reshape(operand, {}) : operand.operand(0);
    return builder.add(moved.node()->op, {elementwise(op, operands, {type.dtype, moved.input(0).shape()}, depth - 1)},
                       type);
  }
  if (std::ranges::none_of(operands, [&](const Value& x) { return x.shape() == type.shape && is_channels_first(x); })) {
    return builder.add(op, operands, type);
  }
  return with_channels_last(operands, type, [&](const Values& last, const Type& last_type) {
    return elementwise(op, last, last_type, depth - 1);
  });
}

// The op with its axes renumbered for channels-last operands, if it keeps the rank.
std::optional<Op> on_channels_last(const Op& op, const Values& operands) {
  const int rank = operands[0].rank();
  const std::vector<int> place = moving_axis(rank, rank - 1, 1);
  using Result = std::optional<Op>;
  return std::visit(Overloaded{
                        [&](const op::Reshape& reshape) { return reshape.keeps_axes ? Result(reshape) : Result(); },
                        [&](const op::Window&) { return Result(); },
                        [&](op::Gather gather) {
                          gather.axis = place[gather.axis];
                          return operands[1].rank() == 1 ? Result(gather) : Result();
                        },
                        [&](op::Reduce reduce) {
                          reduce.axes = permuted(place, reduce.axes);
                          std::ranges::sort(reduce.axes);
                          return Result(reduce);
                        },
                        [&](auto other) {  // NOLINT(performance-unnecessary-value-param): changed if it has an axis
                          if constexpr (requires { other.axis; }) {
                            other.axis = place[other.axis];
                            return Result(other);
                          } else {
                            return Result();
                          }
                        },
                    },
                    op);
}

Value sink(Rewriter& rewriter, Ref old) {
  const Op& op = old.node()->op;
  const Values operands = rewriter.inputs(old);
  if (is<op::Map, op::Cast>(op)) return elementwise(op, operands, old.type(), kLongestMovement);
  const bool applies = is<op::Concat>(op) ? std::ranges::any_of(operands, is_channels_first)
                                          : !operands.empty() && is_channels_first(operands[0]);
  const std::optional<Op> renumbered = applies ? on_channels_last(op, operands) : std::nullopt;
  if (!renumbered) return {};
  return with_channels_last(operands, old.type(), [&](const Values& last, const Type& type) {
    return rewriter.builder().add(*renumbered, last, type);
  });
}

}  // namespace

bool is_channels_first(const Value& x) {
  const auto* transpose = x.as<op::Transpose>();
  if (transpose == nullptr || x.is_constant() || x.rank() < 3 ||
      transpose->order != moving_axis(x.rank(), x.rank() - 1, 1))
    return false;
  // Not if it only undoes an earlier transpose, as when an image becomes a sequence.
  const std::optional<View> source = view_of(x.input(0), [](ValueId) { return false; });
  return !source || source->layout.strides.back() == 1;
}

Value as_image_of_tokens(Rewriter& rewriter, Ref old) {
  if (old.as<op::Reshape>() == nullptr || old.rank() < 4) return {};
  const Value x = rewriter(old.input(0));
  if (x.rank() != 3 || !is_channels_first(x) || x.dim(0) != old.dim(0) || x.dim(1) != old.dim(1)) return {};
  const int last = old.rank() - 1;
  return move_axis(reshape(x.operand(0), permuted(old.shape(), moving_axis(old.rank(), 1, last))), last, 1);
}

Graph sink_movement(const Graph& graph, const TargetRules& rules) {
  return rewrite(graph, [&](Rewriter& rewriter, Ref old) {
    const Value taken = rules.layout_pattern(rewriter, old);
    return taken ? taken : sink(rewriter, old);
  });
}

}  // namespace keel::passes
