// SAM's relative positions add one score for a key's row in its image and one for its column. Their sum, with an
// element for each query and key, takes longer to write and read than the attention takes to compute. So the two terms
// are appended to each query instead, and each key gets a 1 that picks its row and a 1 that picks its column.
#include <optional>
#include <ranges>
#include <vector>

#include "backends/cuda/ops/makers.h"
#include "backends/cuda/patterns/patterns.h"
#include "base/checked.h"
#include "compiler/passes/match.h"

namespace keel::cuda {
namespace {

// A bias whose keys are [rows, columns], and the movement of its other axes between the sum and the attention.
struct SeparableBias {
  Ref sum;
  Ref by_row, by_column;
  std::vector<Ref> movement;  // the last first
};

bool keeps_last_axis(Ref value) {
  const auto* transpose = value.as<op::Transpose>();
  if (transpose != nullptr) return transpose->order.back() == value.rank() - 1;
  return is<op::Reshape, op::Broadcast>(value.node()->op) && value.input(0).rank() > 0 &&
         value.input(0).dim(-1) == value.dim(-1);
}

// A mask would not do: its infinities would meet the keys' zeros. Nor would a term that needs more digits.
bool is_product_in(DType dtype, Ref term) {
  term = passes::behind_views(term);
  return term.as<op::MatMul>() != nullptr && term.dtype() == dtype &&
         term.as<op::MatMul>()->epilogue.has_only<op::step::Scale>();
}

std::optional<SeparableBias> separable_bias_of(const passes::Rewriter& rewriter, Ref attention) {
  // With fewer rows or columns, the terms are not much smaller than their sum.
  constexpr int64_t kLeastSide = 8;
  SeparableBias bias;
  Ref value = attention.input(op::Attention::kBias);
  for (; value.node() != nullptr && rewriter.uses(value) == 1; value = value.input(0)) {
    if (value.as<op::Cast>() != nullptr && is_float(value.dtype())) continue;
    if (!keeps_last_axis(value)) break;
    bias.movement.push_back(value);
  }
  if (value.as<op::Reshape>() == nullptr || rewriter.uses(value) != 1) return std::nullopt;
  bias.movement.push_back(value);
  Ref sum = value.input(0);
  if (sum.as<op::Cast>() != nullptr && is_float(sum.dtype()) && rewriter.uses(sum) == 1) sum = sum.input(0);
  if (!sum.is_map(MapOp::Add) || rewriter.uses(sum) != 1 || sum.rank() < 2 ||
      sum.dim(-2) * sum.dim(-1) != value.dim(-1) || value.dim(-1) != attention.input(1).dim(1))
    return std::nullopt;
  for (size_t side = 0; side < 2; ++side) {
    const Dim& length = sum.dim(-1 - static_cast<int>(side));
    if (!length.is_constant() || length.value() < kLeastSide || sum.input(side).rank() != sum.rank() ||
        !is_product_in(attention.dtype(), sum.input(side)))
      return std::nullopt;
  }
  const size_t rows = sum.input(0).dim(-1) == 1 ? 0 : 1;
  bias.sum = sum;
  bias.by_row = sum.input(rows);
  bias.by_column = sum.input(1 - rows);
  return bias.by_row.dim(-1) == 1 && bias.by_column.dim(-2) == 1 ? std::optional(bias) : std::nullopt;
}

// A term as [batch, query, head, length].
Value beside_queries(passes::Rewriter& rewriter, const SeparableBias& bias, Ref term, const Dim& length) {
  const int last = term.rank() - 1;
  Value x = broadcast(rewriter(term), spliced(bias.sum.shape(), last - 1, last + 1, {term.dim(-2), term.dim(-1)}));
  for (const Ref& step : std::views::reverse(bias.movement))
    x = rewriter.builder().add(step.node()->op, {x}, {x.dtype(), with_dim(step.shape(), step.rank() - 1, length)});
  return x;
}

// [1, key, 1, rows + columns].
Value row_and_column_pickers(Builder& builder, const Dim& rows, const Dim& columns, DType dtype) {
  const auto picker = [&](const Dim& length, int axis) {
    const Value places = builder.iota(length);
    return broadcast(cast(equal(along_axis(places, axis, 3), along_axis(places, 2, 3)), dtype),
                     {rows, columns, length});
  };
  return reshape(concat({picker(rows, 0), picker(columns, 1)}, 2), {1, rows * columns, 1, rows + columns});
}

Value with_bias_in_heads(passes::Rewriter& rewriter, Ref old, const Machine& machine) {
  constexpr int64_t kDepthMultiple = 8;
  const auto* attention = old.as<op::Attention>();
  if (attention == nullptr || attention->softcap != 0 || !is_half(old.dtype()) ||
      !is_static(Shape{old.input(0).dim(3), old.dim(3)}))
    return {};
  const std::optional<SeparableBias> bias = separable_bias_of(rewriter, old);
  if (!bias) return {};
  const Dim& rows = bias->sum.dim(-2);
  const Dim& columns = bias->sum.dim(-1);
  if (!has_attention(machine, old.dtype(), round_up((old.input(0).dim(3) + rows + columns).value(), kDepthMultiple),
                     round_up(old.dim(3).value(), kDepthMultiple)))
    return {};

  Builder& builder = rewriter.builder();
  builder.add_origins(bias->sum.node()->origins);
  Values operands = rewriter.inputs(old);
  const Value q = operands[0];
  const Value k = operands[1];
  const auto term = [&](Ref scores, const Dim& length) {
    return broadcast(beside_queries(rewriter, *bias, scores, length), with_dim(q.shape(), 3, length));
  };
  // The scale must not apply to the terms.
  op::Attention unscaled = *attention;
  unscaled.scale = 1;
  const Value scaled = cast(widened(q) * attention->scale, q.dtype());
  const Value pickers = row_and_column_pickers(builder, rows, columns, k.dtype());
  operands[0] = concat({scaled, term(bias->by_row, rows), term(bias->by_column, columns)}, 3);
  operands[1] = concat({k, broadcast(pickers, with_dim(k.shape(), 3, rows + columns))}, 3);
  operands[op::Attention::kBias] = {};
  return builder.add(unscaled, operands, old.type());
}

}  // namespace

Graph fold_separable_biases(const Graph& graph, const PatternContext& context) {
  return passes::rewrite(
      graph, [&](passes::Rewriter& rewriter, Ref old) { return with_bias_in_heads(rewriter, old, context.machine); });
}

}  // namespace keel::cuda
