// Linear models and support vector machines.
#include <algorithm>
#include <array>

#include "base/checked.h"
#include "onnx/import/registry.h"
#include "onnx/operators/control/nested.h"
#include "onnx/operators/ml/ml_values.h"
#include "onnx/operators/tensor/sort_and_search.h"

namespace keel::onnx {
namespace {

// Each class of a support vector machine adds nodes to the graph, and each pair of them a column to a table.
constexpr int64_t kMostClasses = 512;

Value linear_scores(NodeContext& node, int64_t columns) {
  const Value x = feature_rows(node);
  const Value scores = dot(x, real_constant(node, "coefficients", x.dtype(), {columns, -1}));
  const Value intercepts = real_constant(node, "intercepts", x.dtype());
  return intercepts.size() == 0 ? scores : scores + broadcast(intercepts, scores.shape());
}

Values linear_regressor(NodeContext& node) {
  const Value y = transformed(linear_scores(node, node.integer("targets", 1)), named_transform(node));
  return {cast(y, DType::F32)};
}

Items linear_classifier(NodeContext& node) {
  node.ignore("multi_class");  // only says how it was trained
  const NamedTensor labels = class_labels(node);
  const int64_t intercepts = real_list(node, "intercepts").size();
  Value scores = linear_scores(node, intercepts != 0 ? intercepts : labels.tensor.size());
  if (scores.dim(1) == 1 && labels.tensor.size() == 2) scores = concat({-scores, scores}, 1);
  return {chosen_labels(labels, best_column(scores)), cast(transformed(scores, named_transform(node)), DType::F32)};
}

// [row of a, row of b]. Differences are taken first, since expanding the square cancels badly for unscaled features.
Value squared_distances(Value a, Value b) {
  a = expect_shape(a, {a.dim(0), b.dim(1)}, "its input has shape {}, but needs {}");
  const Value differences = with_unit_axis(a, 1) - b;
  return reshape(reduce(ReduceOp::Sum, differences * differences, {2}), {a.dim(0), b.dim(0)});
}

Values distances(NodeContext& node) {
  const Value squares = squared_distances(node.input(0, 2), node.input(1, 2));
  return {node.choice("metric", {"sqeuclidean", "euclidean"}) == "euclidean" ? sqrt(squares) : squares};
}

// [sample, support vector]. Without support vectors the machine is linear, and these are the samples themselves.
Value kernel_values(NodeContext& node, Value x, int64_t vector_count) {
  Reals parameters = node.find<Reals>("kernel_params").value_or(Reals());
  parameters.resize(3);
  const std::string_view kernel = node.choice("kernel_type", {"LINEAR", "POLY", "RBF", "SIGMOID"});
  node.ignore("support_vectors");
  if (vector_count == 0) return x;
  const Value vectors = real_constant(node, "support_vectors", x.dtype(), {vector_count, -1});
  if (kernel == "LINEAR") return dot(x, vectors);
  if (kernel == "RBF") return exp(squared_distances(x, vectors) * -parameters[0]);
  const Value shifted = dot(x, vectors) * parameters[0] + parameters[1];
  return kernel == "POLY" ? binary(MapOp::Pow, shifted, parameters[2]) : tanh(shifted);
}

Values svm_regressor(NodeContext& node) {
  const Value x = feature_rows(node);
  const Value y = dot(kernel_values(node, x, node.integer("n_supports", 0)),
                      real_constant(node, "coefficients", x.dtype(), {1, -1})) +
                  real_constant(node, "rho", x.dtype(), {1});
  const ScoreTransform transform = named_transform(node);
  return {cast(node.flag("one_class") ? where(less(0.0, y), scalar_like(y, 1), -1.0) : transformed(y, transform),
               DType::F32)};
}

// The pairs of classes, one against one, in the order of their scores.
class Pairs {
 public:
  Pairs(Builder& builder, int64_t classes) : builder_(builder), classes_(classes), pair_of_(classes * classes, -1) {
    for (int64_t first = 0; first < classes; ++first) {
      for (int64_t second = first + 1; second < classes; ++second) {
        pair_of_[(first * classes) + second] = pair_of_[(second * classes) + first] = count();
        from_first_.push_back((first * (classes - 1)) + second - 1);
        from_second_.push_back((second * (classes - 1)) + first);
      }
    }
  }

  [[nodiscard]] int64_t count() const { return std::ssize(from_first_); }

  // `shares` is [sample, class and other class]: what the support vectors of each class add against each other one.
  [[nodiscard]] Value summed(Value shares) const {
    return take(shares, 1, constant(from_first_, {count()})) + take(shares, 1, constant(from_second_, {count()}));
  }

  // Spreads the pairwise probabilities into [sample, class, other class]. `parts` has the first class's probability in
  // each pair, and the second's is 1 minus that. The diagonal is 0.
  [[nodiscard]] Value as_table(Value parts) const {
    const Value table = gather(parts, 1, constant(pair_of_, {classes_, classes_}));
    const Value classes = builder_.iota(classes_);
    return where(less(classes, along_axis(classes, 0, 2)), 1.0 - table, table);
  }

 private:
  [[nodiscard]] Value constant(const Integers& numbers, Integers shape) const {
    return builder_.constant(Tensor::of(DType::I64, std::move(shape), numbers));
  }

  Builder& builder_;
  int64_t classes_;
  Integers pair_of_, from_first_, from_second_;
};

// The probabilities of classes from those of pairs, by the second method of Wu, Lin and Weng (2004). It stops where
// libsvm does, since scikit-learn's answers are no more exact than that.
Value coupled(NodeContext& node, Value pairwise) {
  Builder& builder = node.builder();
  const Dim samples = pairwise.dim(0);
  const int64_t classes = pairwise.dim(1).value();
  const Value is_diagonal = equal(builder.iota(classes), along_axis(builder.iota(classes), 0, 2));
  const Value form =
      where(is_diagonal, reduce(ReduceOp::Sum, pairwise * pairwise, {1}), -pairwise * transposed(pairwise));
  const Value even = broadcast(scalar_like(pairwise, 1.0 / static_cast<double>(classes)), {samples, classes});
  LoopControl control{.most_trips = 100, .enters = 1};
  return lower_loop(node, control, {even}, [&](Scope& scope, Value /*iteration*/, const Values& carried) {
    const Value q = scope.capture(form);
    Value p = carried[0];
    Value qp = reshape(reduce(ReduceOp::Sum, q * with_unit_axis(p, 1), {2}), p.shape());
    Value pqp = reduce(ReduceOp::Sum, p * qp, {1});
    const Value is_unsettled = at_most(0.005 / static_cast<double>(classes), reduce(ReduceOp::Max, abs(qp - pqp), {1}));
    for (int64_t i = 0; i < classes; ++i) {
      const Value row = reshape(slice(q, 1, i, 1), p.shape());
      const Value own = slice(row, 1, i, 1);
      const Value step = (pqp - slice(qp, 1, i, 1)) / own;
      const Value growth = step + 1.0;
      pqp = (pqp + step * (step * own + slice(qp, 1, i, 1) * 2.0)) / (growth * growth);
      qp = (qp + step * row) / growth;
      p = where(equal(scope.builder().iota(classes), scope.builder().size(i)), p + step, p) / growth;
    }
    const Values next{where(is_unsettled, p, carried[0])};
    control.continues = read_dims(scope, reduce_all(ReduceOp::Max, is_unsettled))[0];
    return next;
  })[0];
}

Items svm_classifier(NodeContext& node) {
  const NamedTensor labels = class_labels(node);
  const int64_t classes = labels.tensor.size();
  const Value x = feature_rows(node);
  const ScoreTransform transform = named_transform(node);
  const Integers counts = node.find<Integers>("vectors_per_class").value_or(Integers());
  int64_t vector_count = 0;
  for (const int64_t count : counts) vector_count = checked_add(vector_count, node.as_size(count).value());
  const Value kernels = kernel_values(node, x, vector_count);
  const bool has_probabilities = real_list(node, "prob_a").size() + real_list(node, "prob_b").size() != 0;
  if (vector_count == 0) {
    const Value scores = dot(x, real_constant(node, "coefficients", x.dtype(), {classes, -1})) +
                         pad_zeros(real_constant(node, "rho", x.dtype()), 0, 0, 1);
    return {chosen_labels(labels, best_column(scores)), cast(transformed(scores, transform), DType::F32)};
  }
  if (std::ssize(counts) != classes || classes < 2)
    fail(ErrorCode::InvalidModel, "it has {} labels, but support vectors for {} classes", classes, counts.size());
  if (classes > kMostClasses) fail(ErrorCode::Unsupported, "it has more than {} classes", kMostClasses);

  const Dims sizes(counts.begin(), counts.end());
  Values shares = split_into(node, kernels, 1, sizes);
  const Values weights =
      split_into(node, real_constant(node, "coefficients", x.dtype(), {classes - 1, vector_count}), 1, sizes);
  for (size_t i = 0; i < shares.size(); ++i) shares[i] = dot(shares[i], weights[i]);
  const Pairs pairs(node.builder(), classes);
  const auto per_pair = [&](std::string_view name) { return real_constant(node, name, x.dtype(), {pairs.count()}); };
  Value scores = pairs.summed(concat(shares, 1)) + per_pair("rho");
  const Value votes = reduce(ReduceOp::Sum, pairs.as_table(cast(less(0.0, scores), DType::I32)), {2});
  if (has_probabilities) {
    constexpr double kLeast = 1e-7;
    scores = coupled(
        node, pairs.as_table(clip(sigmoid(-(scores * per_pair("prob_a") + per_pair("prob_b"))), kLeast, 1 - kLeast)));
  } else if (classes == 2) {
    scores = concat({-scores, scores}, 1);
  }
  return {chosen_labels(labels, best_column(votes)), cast(transformed(scores, transform), DType::F32)};
}

}  // namespace

Operators ml_linear_operators() {
  static constexpr auto kRows = std::to_array<Operator>({
      {"ai.onnx.ml.LinearRegressor", linear_regressor},
      {"ai.onnx.ml.LinearClassifier", linear_classifier},
      {"ai.onnx.ml.SVMRegressor", svm_regressor},
      {"ai.onnx.ml.SVMClassifier", svm_classifier},
      {"com.microsoft.CDist", distances},
  });
  return kRows;
}

}  // namespace keel::onnx
