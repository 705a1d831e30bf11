#include "onnx/operators/ml/forest.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/checked.h"
#include "ir/composite.h"
#include "ir/forest.h"
#include "onnx/operators/control/nested.h"

namespace keel::onnx {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNever = std::numeric_limits<double>::quiet_NaN();
// Deeper forests become a loop, which keeps the graph small.
constexpr int64_t kMostLevels = 64;
constexpr int64_t kLevelsInOneTrip = 8;
constexpr int64_t kMostLeafValues = int64_t{1} << 27;

void check_link(const Forest& forest, const Forest::Link& link) {
  if (link.index < 0 || link.index >= (link.is_leaf ? forest.leaf_count : std::ssize(forest.decisions)))
    fail(ErrorCode::InvalidModel, "a tree leads to the {} {}, which it lacks", link.is_leaf ? "leaf" : "node",
         link.index);
}

// The most decisions on any path.
int64_t depth_of(const Forest& forest) {
  constexpr int64_t kUnseen = 0;
  constexpr int64_t kOpen = -1;
  std::vector<int64_t> depths(forest.decisions.size(), kUnseen);
  const auto below = [&](const Forest::Link& link) { return link.is_leaf ? 0 : depths[link.index]; };
  std::vector<int64_t> pending;
  const auto visit = [&](const Forest::Link& link) {
    if (below(link) == kOpen) fail(ErrorCode::InvalidModel, "a tree has a cycle");
    if (!link.is_leaf && below(link) == kUnseen) pending.push_back(link.index);
  };
  int64_t deepest = 0;
  for (const Forest::Link& root : forest.roots) {
    for (visit(root); !pending.empty();) {
      const Forest::Decision& decision = forest.decisions[pending.back()];
      int64_t& depth = depths[pending.back()];
      if (depth == kUnseen) {
        depth = kOpen;
        visit(decision.if_true);
        visit(decision.if_false);
      } else {
        depth = 1 + std::max(below(decision.if_true), below(decision.if_false));
        pending.pop_back();
      }
    }
    deepest = std::max(deepest, below(root));
  }
  return deepest;
}

// The tables of ir/forest.h. There is a slot for each link, which holds the node that it leads to: two for each
// decision, then one for each root.
class Slots {
 public:
  Slots(const Forest& forest, DType dtype) : forest_(forest), dtype_(dtype) {
    for (const Forest::Decision& decision : forest.decisions) {
      add(is_negated(decision) ? decision.if_false : decision.if_true);
      add(is_negated(decision) ? decision.if_true : decision.if_false);
    }
    for (const Forest::Link& root : forest.roots) add(root);
    has_low_ = std::ranges::any_of(low_, [](double low) { return low != -kInfinity; });
    has_nan_ = std::ranges::count(passes_nan_, 1) != 0;
  }

  Value scores(NodeContext& node, Value x, Value values, ReduceOp op) const {
    Builder& builder = node.builder();
    builder.require(is_less(std::ranges::max(features_), x.dim(1)),
                    "its trees read feature {}, but the input has only {}",
                    {{std::ranges::max(features_)}, {x.dim(1)}});
    const int64_t trees = std::ssize(forest_.roots);
    const int64_t depth = depth_of(forest_);
    const Values operands{x,
                          integers(builder, features_),
                          integers(builder, next_),
                          reals(builder, high_),
                          reals(builder, low_),
                          builder.constant(Tensor::of(DType::Bool, {std::ssize(next_)}, passes_nan_)),
                          integers(builder, leaves_),
                          values};
    const auto roots = [&](Builder& in) {
      return broadcast(in.iota(trees) + in.size(std::ssize(next_) - trees), {x.dim(0), trees});
    };
    const auto combined = [&](const Values& tables, Value slots) {
      const Value each = take(tables[ForestScores::kValues], 0, take(tables[ForestScores::kLeaves], 0, slots));
      return reshape(reduce(op, each, {1}), {x.dim(0), values.dim(1)});
    };
    if (depth <= kMostLevels) {
      return add_composite(std::make_shared<ForestScores>(trees, op), operands, [&](const Values& given) {
        return Values{combined(given, descended(given, roots(given[0].builder()), depth))};
      })[0];
    }
    const int64_t trips = ceil_div(depth, kLevelsInOneTrip);
    const auto descend = [&](Scope& scope, Value /*iteration*/, const Values& slots) {
      Values inner;
      for (const Value& operand : std::span(operands).first(ForestScores::kLeaves))
        inner.push_back(scope.capture(operand));
      return Values{descended(inner, slots[0], ceil_div(depth, trips))};
    };
    return combined(operands, repeat(node, trips, {roots(builder)}, descend)[0]);
  }

 private:
  static bool is_negated(const Forest::Decision& decision) {
    return decision.comparison == Comparison::AtLeast || decision.comparison == Comparison::Greater ||
           decision.comparison == Comparison::NotEqual;
  }

  // The greatest number of the samples' type that is less than the threshold, or at most it.
  [[nodiscard]] double bound(double threshold, bool is_strict) const {
    if (is_strict && threshold == -kInfinity) return kNever;
    if (dtype_ == DType::F64) return is_strict ? std::nextafter(threshold, -kInfinity) : threshold;
    const auto rounded = static_cast<float>(threshold);
    const bool is_too_great = is_strict ? rounded >= threshold : rounded > threshold;
    return is_too_great ? std::nextafter(rounded, -std::numeric_limits<float>::infinity()) : rounded;
  }

  void add(const Forest::Link& link) {
    check_link(forest_, link);
    const Forest::Decision test = link.is_leaf ? Forest::Decision{.threshold = kNever} : forest_.decisions[link.index];
    if (test.feature < 0 || test.feature >= kDimLimit)
      fail(ErrorCode::InvalidModel, "a tree reads feature {}", test.feature);
    const bool is_equality = test.comparison == Comparison::Equal || test.comparison == Comparison::NotEqual;
    const double high =
        bound(test.threshold, test.comparison == Comparison::Less || test.comparison == Comparison::AtLeast);
    next_.push_back(link.is_leaf ? std::ssize(next_) - 1 : 2 * link.index);
    leaves_.push_back(link.is_leaf ? link.index : 0);
    features_.push_back(test.feature);
    high_.push_back(is_equality && high != test.threshold ? kNever : high);
    low_.push_back(is_equality ? high : -kInfinity);
    passes_nan_.push_back(test.is_true_for_nan != is_negated(test) ? 1 : 0);
  }

  static Value integers(Builder& builder, const Integers& numbers) {
    return builder.constant(Tensor::of(DType::I64, {std::ssize(numbers)}, numbers));
  }

  Value reals(Builder& builder, const std::vector<double>& numbers) const {
    return builder.constant(Tensor::of(DType::F64, {std::ssize(numbers)}, numbers).cast(dtype_));
  }

  [[nodiscard]] Value descended(const Values& operands, Value slots, int64_t levels) const {
    using enum ForestScores::Operand;
    const Value x = operands[kSamples];
    Builder& builder = x.builder();
    const auto entry = [&](size_t table) { return take(operands[table], 0, slots); };
    for (int64_t level = 0; level < levels; ++level) {
      const Value feature =
          take(flat(x), 0, along_axis(builder.iota(x.dim(0)), 0, 2) * builder.size(x.dim(1)) + entry(kFeatures));
      Value passes = at_most(feature, entry(kHigh));
      if (has_low_) passes = both(passes, at_most(entry(kLow), feature));
      if (has_nan_) passes = either(passes, both(is_nan(feature), entry(kPassesNan)));
      slots = entry(kNext) + where(passes, builder.size(0), builder.size(1));
    }
    return slots;
  }

  const Forest& forest_;
  DType dtype_;
  Integers features_, next_, leaves_;
  std::vector<double> low_, high_;
  std::vector<uint8_t> passes_nan_;
  bool has_low_ = false;
  bool has_nan_ = false;
};

// [leaf, target], with `identity` where a leaf says nothing of a target.
Tensor leaf_values(const Forest& forest, ReduceOp op, double identity) {
  if (forest.target_count < 1) fail(ErrorCode::InvalidModel, "it has {} targets", forest.target_count);
  if (checked_mul(forest.leaf_count, forest.target_count) > kMostLeafValues)
    fail(ErrorCode::Unsupported, "its leaves times its targets are more than {}", kMostLeafValues);
  const Tensor values(DType::F64, {forest.leaf_count, forest.target_count});
  std::ranges::fill(values.elements<double>(), identity);
  for (const auto& [leaf, target, value] : forest.weights) {
    if (target < 0 || target >= forest.target_count)
      fail(ErrorCode::InvalidModel, "a leaf has a weight for target {} of {}", target, forest.target_count);
    double& held = values.elements<double>()[(leaf * forest.target_count) + target];
    held = op == ReduceOp::Sum ? held + value : op == ReduceOp::Min ? std::min(held, value) : std::max(held, value);
  }
  return values;
}

}  // namespace

Value forest_scores(NodeContext& node, const Forest& forest, Value x, Aggregate aggregate) {
  if (forest.roots.empty()) fail(ErrorCode::InvalidModel, "it has no trees");
  const bool sums = aggregate == Aggregate::Sum || aggregate == Aggregate::Average;
  const ReduceOp op = sums ? ReduceOp::Sum : aggregate == Aggregate::Min ? ReduceOp::Min : ReduceOp::Max;
  const double identity = sums ? 0 : op == ReduceOp::Min ? kInfinity : -kInfinity;
  const Value values = node.builder().constant(leaf_values(forest, op, identity).cast(x.dtype()));
  const Value scores = Slots(forest, x.dtype()).scores(node, x, values, op);
  if (!sums) return where(equal(scores, identity), 0.0, scores);
  return aggregate == Aggregate::Average ? scores / static_cast<double>(forest.roots.size()) : scores;
}

}  // namespace keel::onnx
