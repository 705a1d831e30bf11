#include <algorithm>

#include "passes/match.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace keel::passes {
namespace {

// ---- Norms: d / sqrt(mean(d * d) + epsilon), where d is x or x - mean(x)

// x, if `value` is its mean along the last axis.
Ref row_mean_of(Ref value) {
  const auto [sum, count] = with_scalar(MapOp::Div, value.unreshaped());
  const auto* reduce = sum ? sum.unreshaped().as<op::Reduce>() : nullptr;
  if (reduce == nullptr || reduce->op != ReduceOp::Sum) return {};
  const Ref x = sum.unreshaped().input(0);
  const bool lines_up = value.rank() == 0 || value.shape() == sum.unreshaped().shape();
  return lines_up && reduce->axes == std::vector{x.rank() - 1} && x.dim(-1).is_constant() &&
                 static_cast<double>(x.dim(-1).value()) == count
             ? x
             : Ref();
}

Value norm_of(Rewriter& rewriter, Ref root, Ref deviations, Ref spread) {
  // A single row's statistics are scalars, under a reshape.
  const Ref root_term = spread.rank() == 0 ? spread.unreshaped() : spread;
  const auto [variance, epsilon] = with_scalar(MapOp::Add, operand_of(MapOp::Sqrt, root_term));
  const Ref squares = variance ? row_mean_of(variance) : Ref();
  if (!squares.is_map(MapOp::Mul) || squares.input(0) != deviations || squares.input(1) != deviations) return {};
  const bool centred = deviations.is_map(MapOp::Sub) && row_mean_of(deviations.input(1)) == deviations.input(0);
  const Ref x = centred ? deviations.input(0) : deviations;
  if (x.type() != root.type() || x.dtype() == DType::F64) return {};
  rewriter.absorb(root, {x});
  return normalise(rewriter(x), static_cast<float>(epsilon), centred);
}

Value recognise_norm(Rewriter& rewriter, Ref root) {
  if (root.is_map(MapOp::Div)) return norm_of(rewriter, root, root.input(0), root.input(1));
  for (size_t side = 0; side < 2 && root.is_map(MapOp::Mul); ++side) {
    const Ref reciprocal = root.input(side).rank() == 0 ? root.input(side).unreshaped() : root.input(side);
    if (!reciprocal.is_map(MapOp::Div) || reciprocal.input(0).scalar() != 1.0) continue;
    if (const Value norm = norm_of(rewriter, root, root.input(1 - side), reciprocal.input(1))) return norm;
  }
  return {};
}

// ---- Attention: softmax(scale * q . k + bias) . v

class AttentionMatcher {
 public:
  explicit AttentionMatcher(Rewriter& rewriter) : rewriter_(rewriter) {}

  Value match(Ref root) {
    if (!is_plain_product(root) || root.rank() > 4 || register_type(root.dtype()) != DType::F32) return {};
    const Ref weights = unguarded(root.input(0));
    if (weights.as<op::Softmax>() == nullptr || rewriter_.uses(root.input(0)) != 1) return {};
    const Ref logits = weights.input(0).unreshaped();
    if (logits.shape() != weights.shape()) return {};
    const Scores scores = masked_scores(logits, kMostMasks);
    if (!scores.product || scores.product.shape() != weights.shape()) return {};
    leaves_.insert(leaves_.end(), {scores.product.input(0), scores.product.input(1), root.input(1)});
    rewriter_.absorb(root, leaves_);
    return build(root, scores.product, scores.bias);
  }

 private:
  // A padding mask, a causal mask and a position bias.
  static constexpr int kMostMasks = 3;
  // Adding any score to this leaves it as it is, so putting it in a score's place is the same as adding it.
  static constexpr double kHidesAll = -1e20;

  struct Scores {
    Ref product;
    Value bias;  // float32
  };

  Scores masked_scores(Ref logits, int masks) {
    if (const Ref product = scores_in(logits)) return {product, {}};
    const bool selects = logits.is_map(MapOp::Select);
    if (masks == 0 || rewriter_.uses(logits) != 1 || (!selects && !logits.is_map(MapOp::Add))) return {};
    const size_t first = selects ? 1 : 0;
    for (size_t side = 0; side < 2; ++side) {
      const Ref other = logits.input(first + 1 - side);
      if (selects && !(other.scalar().value_or(0) <= kHidesAll)) continue;
      const Scores inner = masked_scores(logits.input(first + side), masks - 1);
      if (!inner.product) continue;
      const Value term = cast(rewriter_(other), DType::F32);
      leaves_.push_back(selects ? logits.input(0) : other);
      if (!selects) return {inner.product, inner.bias ? inner.bias + term : term};
      const Value seen = inner.bias ? inner.bias : scalar_like(term, 0);
      return {inner.product, where(rewriter_(logits.input(0)), side == 0 ? seen : term, side == 0 ? term : seen)};
    }
    return {};
  }

  [[nodiscard]] static bool is_plain_product(Ref value) {
    const auto* matmul = value.as<op::MatMul>();
    // Weights shared by all heads make this an ordinary layer.
    return matmul != nullptr && *matmul == op::MatMul{} && !value.input(2) && !value.input(3) &&
           !value.input(1).is_constant();
  }

  // PyTorch follows the softmax with where(isnan(p), 0, p), for rows that are masked entirely.
  Ref unguarded(Ref weights) {
    if (!weights.is_map(MapOp::Select) || weights.input(1).scalar() != 0.0) return weights;
    const Ref inner = weights.input(2);
    const Ref test = operand_of(MapOp::Not, weights.input(0));
    if (!test.is_map(MapOp::Equal) || test.input(0) != inner || test.input(1) != inner || rewriter_.uses(inner) != 3)
      return weights;
    attention_.zero_masked_rows = true;
    return inner;
  }

  Ref scores_in(Ref value) {
    scale_ = 1;
    for (WithScalar scaled = as_scaled(value); scaled.other && rewriter_.uses(value) == 1; scaled = as_scaled(value)) {
      scale_ *= scaled.scalar;
      value = scaled.other;
    }
    return is_plain_product(value) && rewriter_.uses(value) == 1 ? value : Ref();
  }

  // Exporters often scale q and k themselves, before or after they are transposed.
  Value unscaled(Ref value, int depth = 4) {
    if (depth == 0 || value.node() == nullptr || rewriter_.uses(value) != 1) return rewriter_(value);
    if (const auto [other, scalar] = as_scaled(value); other && other.shape() == value.shape()) {
      scale_ *= scalar;
      return unscaled(other, depth - 1);
    }
    if (!is<op::Transpose, op::Reshape>(value.node()->op)) return rewriter_(value);
    return rewriter_.builder().add(value.node()->op, {unscaled(value.input(0), depth - 1)}, value.type());
  }

  Value build(Ref root, Ref product, Value bias) {
    const Shape heads = spliced(subshape(root.shape(), 0, root.rank() - 2), 0, 0, Shape(4 - root.rank(), 1));
    const auto by_position = [&](Value x, const Dim& rows, const Dim& columns) {
      return transpose(broadcast(x, {heads[0], heads[1], rows, columns}), {0, 2, 1, 3});
    };
    const Dim& queries = product.dim(-2);
    const Dim& keys = product.dim(-1);
    const Dim& depth = product.input(0).dim(-1);
    const Value transposed_v = rewriter_(root.input(1));
    const Values operands{
        by_position(unscaled(product.input(0)), queries, depth), by_position(unscaled(product.input(1)), keys, depth),
        by_position(move_axis(transposed_v, transposed_v.rank() - 1, transposed_v.rank() - 2), keys, root.dim(-1)),
        bias ? by_position(bias, queries, keys) : Value()};
    attention_.scale = static_cast<float>(scale_);
    const Value result =
        rewriter_.builder().add(attention_, operands, {root.dtype(), with_dim(operands[0].shape(), 3, root.dim(-1))});
    return reshape(transpose(result, {0, 2, 1, 3}), root.shape());
  }

  Rewriter& rewriter_;
  op::Attention attention_;
  double scale_ = 1;
  std::vector<Ref> leaves_;
};

}  // namespace

Graph recognise(const Graph& graph) {
  return rewrite(graph, [](Rewriter& rewriter, Ref old) {
    return old.as<op::Map>() != nullptr ? recognise_norm(rewriter, old) : AttentionMatcher(rewriter).match(old);
  });
}

}  // namespace keel::passes
