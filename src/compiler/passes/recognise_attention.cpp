// softmax(scale * q . k + bias) . v. Between the two products exporters put scales, masks, casts, and reshapes that
// regroup the batch and the heads or give a size another name.
#include <algorithm>
#include <cmath>

#include "compiler/passes/match.h"
#include "compiler/passes/recognition.h"
#include "ir/attention.h"

namespace keel::passes {
namespace {

bool is_plain_product(Ref value) {
  const auto* matmul = value.as<op::MatMul>();
  // Weights shared by all heads make this an ordinary layer.
  return matmul != nullptr && matmul->epilogue.steps.empty() && !value.input(1).is_constant();
}

bool is_softmax(Ref value) { return value.as<op::Softmax>() != nullptr; }

// Whether a term only adds up further products of the queries or the keys of `product`, as scores of relative positions
// do. Unlike a mask, it then lowers no score to near the lowest number.
bool is_sum_of_scores(Ref value, Ref product, int depth = 10) {
  if (value.scalar() == 0.0) return true;
  if (value.as<op::MatMul>() != nullptr) {
    const auto source = [](Ref operand) { return behind_views(operand, {.float_casts = true, .scales = true}); };
    const Ref rows = source(value.input(0));
    return rows == source(product.input(0)) || rows == source(product.input(1));
  }
  if (depth == 0 || value.node() == nullptr) return false;
  const auto is_one = [&](Ref part) { return is_sum_of_scores(part, product, depth - 1); };
  if (const auto [other, scalar] = as_scaled(value); other) return std::abs(scalar) <= 1 && is_one(other);
  if (value.is_map(MapOp::Add)) return is_one(value.input(0)) && is_one(value.input(1));
  const Op& op = value.node()->op;
  return (is_view(op) || is<op::Gather>(op) || is_float_cast(value)) && is_one(value.input(0));
}

Shape leading(const Shape& shape) { return subshape(shape, 0, static_cast<int>(shape.size()) - 2); }

Shape with_matrix(const Shape& front, const Dim& rows, const Dim& columns) {
  return spliced({rows, columns}, 0, 0, front);
}

// x, which broadcasts to a shape that is known to equal this one, under this one's names.
Value renamed(Value x, Shape shape) {
  x = reshape(x, spliced(x.shape(), 0, 0, Shape(shape.size() - x.rank(), 1)));
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (x.dim(axis) == 1) shape[axis] = 1;
  }
  return x.builder().add(op::Reshape{true}, {x}, {x.dtype(), shape});
}

// x broadcasts to `from`. The result broadcasts to `to`, which has as many matrices of the same size.
Value regrouped(Value x, const Shape& from, const Shape& to) {
  x = renamed(x, spliced(to, 0, static_cast<int>(to.size()) - 2, leading(from)));
  if (leading(from) == leading(to)) return x;
  if (product(leading(x.shape())) == 1) return reshape(x, with_matrix(Shape(to.size() - 2, 1), x.dim(-2), x.dim(-1)));
  return reshape(broadcast(x, with_matrix(leading(from), x.dim(-2), x.dim(-1))),
                 with_matrix(leading(to), x.dim(-2), x.dim(-1)));
}

class AttentionMatcher {
 public:
  AttentionMatcher(Rewriter& rewriter, Ref root, size_t side, Ref softmax)
      : rewriter_(rewriter), root_(root), side_(side), miss_{softmax} {}

  Value match() {
    if (!reaches_softmax(root_.input(side_))) return {};
    const Scores scores = scores_in(softmax().input(0), true, kMostNodes);
    if (!scores.product) return {};
    for (const Dim& condition : assumptions_) rewriter_.builder().assume(condition);
    leaves_.insert(leaves_.end(), {scores.product.input(0), scores.product.input(1), root_.input(1 - side_)});
    rewriter_.absorb(root_, leaves_);
    return build(scores);
  }

  [[nodiscard]] const Miss& miss() const { return miss_; }

  // Between a product and the softmax.
  static constexpr int kMostNodes = 10;

 private:
  // A bias this low takes the place of its score, even after the least scale.
  static constexpr double kHidesAll = -1e20;
  static constexpr double kLeastScale = 1e-4;
  static_assert(kHidesAll * kLeastScale <= kHidingBias);
  // No score is near this, so beside a score it gets no weight, just as kHidesAll does.
  static constexpr double kBelowAll = -1e9;
  static constexpr double kLowestHalf = -65504;

  struct Scores {
    Ref product;
    double scale = 1;
    Value bias;             // float32
    Shape frame;            // to which the bias broadcasts
    bool fills = false;     // the bias stands for a value that replaces scores
    bool may_hide = false;  // the bias may hold a mask
  };

  [[nodiscard]] Ref softmax() const { return miss_.heart; }

  bool fails(Ref at, const char* reason) {
    miss_.at = at;
    miss_.reason = reason;
    return false;
  }

  Scores no_scores(Ref at, const char* reason) {
    fails(at, reason);
    return {};
  }

  bool is_private(Ref value, int uses = 1) {
    return rewriter_.uses(value) == uses || fails(value, "is also used elsewhere, so it has to be stored");
  }

  // Reshapes that follow each other are merged, which loses the knowledge that one only renamed a size.
  bool keeps_matrices(Ref reshaped) {
    const Ref before = reshaped.input(0);
    if (reshaped.as<op::Reshape>()->keeps_axes) return true;
    if (before.rank() >= 2 && reshaped.rank() >= 2) {
      const int other = before.dim(-2) == reshaped.dim(-2) ? -1 : -2;
      const Dim same = is_equal(before.dim(other), reshaped.dim(other));
      if (before.dim(-3 - other) == reshaped.dim(-3 - other) && same != 0 && !same.depends_on_data()) {
        assumptions_.push_back(same);
        return true;
      }
    }
    return fails(reshaped, "reshapes the axes of the queries or the keys");
  }

  // PyTorch follows the softmax with where(isnan(p), 0, p), for rows that are masked entirely.
  static bool is_nan_guard(Ref value) {
    if (!value.is_map(MapOp::Select) || value.input(1).scalar() != 0.0) return false;
    const Ref test = operand_of(MapOp::Not, value.input(0));
    return test.is_map(MapOp::Equal) && test.input(0) == value.input(2) && test.input(1) == value.input(2);
  }

  bool reaches_softmax(Ref weights) {
    if (register_type(root_.dtype()) != DType::F32) return fails(root_, "is not in float32 or a half type");
    if (weights.rank() != root_.rank()) return fails(root_, "applies one matrix of weights to many of values");
    for (int uses = 1; is_private(weights, uses);) {
      if (weights == softmax()) return true;
      const bool guards = is_nan_guard(weights);
      if (guards) attention_.zeroed = ZeroedQueries::Undefined;
      if (weights.as<op::Reshape>() != nullptr) {
        if (!keeps_matrices(weights)) return false;
      } else if (!guards && !is_float_cast(weights)) {
        return fails(weights, "stands between the softmax and the product with the values");
      }
      uses = guards ? 3 : 1;
      weights = weights.input(guards ? 2 : 0);
    }
    return false;
  }

  // `is_last` while nothing but reshapes and casts lies between this and the softmax.
  Scores scores_in(Ref value, bool is_last, int depth) {
    if (depth == 0 || !is_private(value)) return {};
    if (is_plain_product(value)) return {value};
    if (value.as<op::Reshape>() != nullptr) return through_reshape(value, is_last, depth);
    if (is_float_cast(value) && value.dtype() == DType::F32) return scores_in(value.input(0), is_last, depth - 1);
    if (const auto [other, scalar] = as_scaled(value); other && other.shape() == value.shape()) {
      Scores inner = scores_in(other, false, depth - 1);
      if (inner.fills && scalar < kLeastScale) return no_scores(value, "scales a filled mask by too little");
      inner.scale *= scalar;
      if (inner.bias) inner.bias = inner.bias * scalar;
      return inner;
    }
    if (value.is_map(MapOp::Add) || value.is_map(MapOp::Sub) || value.is_map(MapOp::Select))
      return masked(value, is_last, depth);
    return no_scores(value, "is neither a constant scale nor a mask of the scores");
  }

  Scores through_reshape(Ref value, bool is_last, int depth) {
    if (!keeps_matrices(value)) return {};
    Scores inner = scores_in(value.input(0), is_last, depth - 1);
    if (inner.bias && value.as<op::Reshape>()->keeps_axes && inner.frame == value.input(0).shape()) {
      inner.bias = renamed(inner.bias, value.shape());
      inner.frame = value.shape();
    }
    return inner;
  }

  Scores masked(Ref value, bool is_last, int depth) {
    const bool selects = value.is_map(MapOp::Select);
    const size_t first = selects ? 1 : 0;
    fails(value, "does not add a mask to the scores, or broadcasts them");
    for (size_t side = 0; side < (value.is_map(MapOp::Sub) ? 1 : 2); ++side) {
      const Ref seen = value.input(first + side);
      const Ref other = value.input(first + 1 - side);
      if (seen.shape() != value.shape() || !find_behind(seen, depth - 1, is_plain_product)) continue;
      Scores scores = scores_in(seen, false, depth - 1);
      if (!scores.product) continue;
      Value term = cast(rewriter_(other), DType::F32);
      const double fill = other.scalar().value_or(0);
      if (selects && !(fill <= kHidesAll)) {
        if (!is_last || scores.may_hide || !(fill <= (value.dtype() == DType::F16 ? kLowestHalf : kBelowAll)))
          return no_scores(value, "fills hidden scores with something that a score could outweigh; use -inf");
        term = scalar_like(term, kHidesAll);
      }
      leaves_.push_back(selects ? value.input(0) : other);
      const Value before = scores.bias ? regrouped(scores.bias, scores.frame, value.shape()) : Value();
      if (selects) {
        const Value kept = before ? before : scalar_like(term, 0);
        scores.bias = where(rewriter_(value.input(0)), side == 0 ? kept : term, side == 0 ? term : kept);
      } else {
        if (value.is_map(MapOp::Sub)) term = -term;
        scores.bias = before ? before + term : term;
      }
      scores.fills |= selects;
      scores.may_hide |= selects || !is_sum_of_scores(other, scores.product);
      scores.frame = value.shape();
      return scores;
    }
    return {};
  }

  // Exporters often scale q and k themselves, before or after they are transposed.
  Value unscaled(Ref value, double& scale, int depth = 6) {
    if (depth == 0 || value.node() == nullptr || rewriter_.uses(value) != 1) return rewriter_(value);
    if (const auto [other, scalar] = as_scaled(value); other && other.shape() == value.shape()) {
      scale *= scalar;
      return unscaled(other, scale, depth - 1);
    }
    if (!is<op::Transpose, op::Reshape>(value.node()->op)) return rewriter_(value);
    const Value x = unscaled(value.input(0), scale, depth - 1);
    // The dynamo exporter merges batch and heads to transpose k. With the reshapes side by side they cancel.
    const auto* swap = value.as<op::Reshape>() != nullptr ? x.as<op::Transpose>() : nullptr;
    if (swap != nullptr && value.rank() >= 2 && swap->order == moving_axis(x.rank(), x.rank() - 1, x.rank() - 2) &&
        x.dim(-1) == value.dim(-1) && x.dim(-2) == value.dim(-2))
      return transposed(reshape(x.operand(0), with_matrix(leading(value.shape()), x.dim(-1), x.dim(-2))));
    return rewriter_.builder().add(value.node()->op, {x}, value.type());
  }

  // The split into batch and heads with which q and the bias are most likely to be read in place.
  static Shape batch_and_heads(const Scores& scores, Value q) {
    Shape front = leading(scores.product.shape());
    if (front.size() == 2) return front;
    if (scores.frame.size() == 4) return leading(scores.frame);
    if (const Ref whole = q.unreshaped(); whole.rank() == 4 && whole.dim(2) == q.dim(-2) && whole.dim(3) == q.dim(-1))
      return leading(whole.shape());
    if (front.empty() || (front.size() == 1 && q.as<op::Transpose>() != nullptr)) return {1, product(front)};
    return {front[0], product(subshape(front, 1, static_cast<int>(front.size())))};
  }

  Value build(Scores scores) {
    const Value q = unscaled(scores.product.input(0), scores.scale);
    const Value k = unscaled(scores.product.input(1), scores.scale);
    const Value v = transposed(rewriter_(root_.input(1 - side_)));
    const Shape front = batch_and_heads(scores, q);
    const auto by_head = [&](Value x, const Shape& from, const Dim& rows, const Dim& columns) {
      const Shape to = with_matrix(front, rows, columns);
      return broadcast(regrouped(x, from, to), to);
    };
    const Shape& product = scores.product.shape();
    const Dim queries = scores.product.dim(-2);
    const Dim keys = scores.product.dim(-1);
    attention_.scale = static_cast<float>(scores.scale);
    const AttentionOperands operands{.q = by_head(q, product, queries, q.dim(-1)),
                                     .k = by_head(k, product, keys, q.dim(-1)),
                                     .v = by_head(v, root_.shape(), keys, v.dim(-1)),
                                     .bias = scores.bias ? by_head(scores.bias, scores.frame, queries, keys) : Value()};
    Value y = cast(add_attention(attention_, operands), root_.dtype());
    y = reshape(y, with_matrix(leading(root_.shape()), queries, v.dim(-1)));
    return rewriter_.builder().add(op::Reshape{true}, {side_ == 0 ? y : transposed(y)}, root_.type());
  }

  Rewriter& rewriter_;
  Ref root_;
  size_t side_;  // which operand of the root the weights are; as the second they give a transposed result
  Miss miss_;
  op::Attention attention_;
  std::vector<Ref> leaves_;
  std::vector<Dim> assumptions_;
};

}  // namespace

Value recognise_attention(Rewriter& rewriter, Ref root, Miss& miss) {
  constexpr int kMostAfterSoftmax = 5;
  for (size_t side = 0; side < 2 && is_plain_product(root); ++side) {
    const Ref softmax = find_behind(root.input(side), kMostAfterSoftmax, is_softmax);
    if (!softmax || !find_behind(softmax.input(0), AttentionMatcher::kMostNodes - 1, is_plain_product)) continue;
    AttentionMatcher matcher(rewriter, root, side, softmax);
    if (const Value attention = matcher.match()) return attention;
    miss = matcher.miss();
  }
  return {};
}

}  // namespace keel::passes
