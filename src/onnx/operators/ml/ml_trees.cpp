// The three operators of ai.onnx.ml that hold decision trees.
#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "onnx/import/registry.h"
#include "onnx/operators/ml/forest.h"
#include "onnx/operators/ml/ml_values.h"

namespace keel::onnx {
namespace {

template <class T>
std::vector<T> of_length(std::vector<T> list, std::string_view name, size_t length) {
  if (list.size() != length)
    fail(ErrorCode::InvalidModel, "{} has {} entries, but needs {}", name, list.size(), length);
  return list;
}

Integers column(NodeContext& node, std::string_view name, size_t length) {
  return of_length(node.required<Integers>(name), name, length);
}

// Reads the parts of each decision that the older and the newer form give in the same way.
std::vector<Forest::Decision> read_tests(NodeContext& node, const std::vector<double>& thresholds) {
  constexpr std::string_view kNans = "nodes_missing_value_tracks_true";
  node.ignore("nodes_hitrates");
  const Integers features = column(node, "nodes_featureids", thresholds.size());
  Integers nans = node.find<Integers>(kNans).value_or(Integers());
  nans = nans.empty() ? Integers(thresholds.size()) : of_length(nans, kNans, thresholds.size());
  std::vector<Forest::Decision> tests;
  for (size_t i = 0; i < thresholds.size(); ++i)
    tests.push_back({.feature = features[i], .threshold = thresholds[i], .is_true_for_nan = nans[i] != 0});
  return tests;
}

// The older form, whose nodes are named by their tree and their id in it. `prefix` opens the names of the leaves'
// lists.
Forest read_by_ids(NodeContext& node, std::string_view prefix, int64_t target_count) {
  constexpr auto kModes = std::to_array<std::string_view>(
      {"BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ", "LEAF"});
  node.ignore("nodes_hitrates_as_tensor");
  const auto modes = node.required<Texts>("nodes_modes");
  const size_t count = modes.size();
  const Integers trees = column(node, "nodes_treeids", count);
  const Integers ids = column(node, "nodes_nodeids", count);
  const Integers if_true = column(node, "nodes_truenodeids", count);
  const Integers if_false = column(node, "nodes_falsenodeids", count);
  std::vector<Forest::Decision> tests =
      read_tests(node, of_length(real_list(node, "nodes_values").reals(), "nodes_values", count));

  Forest forest{.target_count = target_count};
  std::map<std::pair<int64_t, int64_t>, Forest::Link> links;
  std::map<int64_t, Forest::Link> roots;  // the first node of each tree
  for (size_t i = 0; i < count; ++i) {
    const bool is_leaf = modes[i] == kModes.back();
    const Forest::Link link{is_leaf ? forest.leaf_count++ : std::ssize(links) - forest.leaf_count, is_leaf};
    if (!links.emplace(std::pair(trees[i], ids[i]), link).second)
      fail(ErrorCode::InvalidModel, "tree {} has two nodes with the id {}", trees[i], ids[i]);
    if (roots.emplace(trees[i], link).second) forest.roots.push_back(link);
  }
  const auto link_to = [&](int64_t tree, int64_t id) {
    const auto found = links.find({tree, id});
    if (found == links.end()) fail(ErrorCode::InvalidModel, "tree {} has no node {}", tree, id);
    return found->second;
  };
  for (size_t i = 0; i < count; ++i) {
    const auto* mode = std::ranges::find(kModes, modes[i]);
    if (mode == kModes.end()) fail(ErrorCode::InvalidModel, "a node has the unknown mode \"{}\"", modes[i]);
    if (*mode == kModes.back()) continue;
    tests[i].comparison = static_cast<Comparison>(mode - kModes.begin());
    tests[i].if_true = link_to(trees[i], if_true[i]);
    tests[i].if_false = link_to(trees[i], if_false[i]);
    forest.decisions.push_back(tests[i]);
  }

  const std::vector<double> values = real_list(node, formatted("{}_weights", prefix)).reals();
  const Integers their_trees = column(node, formatted("{}_treeids", prefix), values.size());
  const Integers their_ids = column(node, formatted("{}_nodeids", prefix), values.size());
  const Integers targets = column(node, formatted("{}_ids", prefix), values.size());
  for (size_t i = 0; i < values.size(); ++i) {
    if (const Forest::Link link = link_to(their_trees[i], their_ids[i]); link.is_leaf)
      forest.weights.push_back({link.index, targets[i], values[i]});
  }
  return forest;
}

Value plus_base(Value scores, Value base) {
  return base.size() == 0 ? scores : scores + broadcast(base, scores.shape());
}

Values tree_regressor(NodeContext& node) {
  const std::string_view name = node.choice("aggregate_function", {"SUM", "AVERAGE", "MIN", "MAX"});
  const std::map<std::string_view, Aggregate> aggregates{
      {"SUM", Aggregate::Sum}, {"AVERAGE", Aggregate::Average}, {"MIN", Aggregate::Min}, {"MAX", Aggregate::Max}};
  const Value x = feature_rows(node);
  const Value scores =
      forest_scores(node, read_by_ids(node, "target", node.integer("n_targets", 1)), x, aggregates.at(name));
  return {cast(transformed(plus_base(scores, real_constant(node, "base_values", x.dtype())), named_transform(node)),
               DType::F32)};
}

Items tree_classifier(NodeContext& node) {
  const NamedTensor labels = class_labels(node);
  const Value x = feature_rows(node);
  const ScoreTransform transform = named_transform(node);
  Value base = real_constant(node, "base_values", x.dtype());
  Forest forest = read_by_ids(node, "class", labels.tensor.size());
  const auto has_first_target = [&](const Forest::Weight& weight) { return weight.target == forest.weights[0].target; };
  if (labels.tensor.size() != 2 || !std::ranges::all_of(forest.weights, has_first_target)) {
    const Value scores = plus_base(forest_scores(node, forest, x, Aggregate::Sum), base);
    return {chosen_labels(labels, best_column(scores)), cast(transformed(scores, transform), DType::F32)};
  }
  // Converters give two classes one score, the second's: a probability, or a margin if it can be negative.
  forest.target_count = 1;
  for (Forest::Weight& weight : forest.weights) weight.target = 0;
  const Value score = plus_base(forest_scores(node, forest, x, Aggregate::Sum), slice(base, 0, 0, min(base.dim(0), 1)));
  const bool is_probability =
      transform != ScoreTransform::Logistic &&
      std::ranges::all_of(forest.weights, [](const Forest::Weight& weight) { return weight.value >= 0; });
  return {chosen_labels(labels, less(is_probability ? 0.5 : 0.0, score)),
          cast(transformed(concat({is_probability ? 1.0 - score : -score, score}, 1), transform), DType::F32)};
}

template <class Enum>
Enum numbered(int64_t number, Enum last, std::string_view what) {
  if (number < 0 || number > static_cast<int64_t>(last)) fail(ErrorCode::InvalidModel, "{} is {}", what, number);
  return static_cast<Enum>(number);
}

// A test for membership becomes a chain of tests for equality. It takes its set, up to a NaN, from `members`.
void chain_members(Forest& forest, size_t index, std::span<const double>& members) {
  const auto count =
      static_cast<size_t>(std::ranges::find_if(members, [](double x) { return std::isnan(x); }) - members.begin());
  if (count == 0) fail(ErrorCode::InvalidModel, "membership_values has no set for node {}", index);
  Forest::Decision test = forest.decisions[index];
  test.comparison = Comparison::Equal;
  for (const double member : members.first(count)) {
    test.threshold = member;
    forest.decisions.push_back(test);
    test.if_false = {std::ssize(forest.decisions) - 1, false};
  }
  forest.decisions[index] = forest.decisions.back();
  forest.decisions.pop_back();
  members = members.subspan(std::min(count + 1, members.size()));
}

Values tree_ensemble(NodeContext& node) {
  constexpr int64_t kMember = 6;
  const Integers modes = node.required<Tensor>("nodes_modes").integers();
  const size_t count = modes.size();
  const std::vector<double> values = node.required<Tensor>("leaf_weights").reals();
  Forest forest{
      .decisions = read_tests(node, of_length(node.required<Tensor>("nodes_splits").reals(), "nodes_splits", count)),
      .leaf_count = std::ssize(values),
      .target_count = node.integer("n_targets", 1)};
  for (const int64_t root : node.required<Integers>("tree_roots")) forest.roots.push_back({root, false});
  const Integers targets = column(node, "leaf_targetids", values.size());
  for (int64_t leaf = 0; leaf < forest.leaf_count; ++leaf)
    forest.weights.push_back({leaf, targets[leaf], values[leaf]});

  const Integers if_true = column(node, "nodes_truenodeids", count);
  const Integers if_false = column(node, "nodes_falsenodeids", count);
  const Integers true_is_leaf = column(node, "nodes_trueleafs", count);
  const Integers false_is_leaf = column(node, "nodes_falseleafs", count);
  const std::vector<double> all_members = node.find<Tensor>("membership_values").value_or(Tensor()).reals();
  std::span<const double> members = all_members;
  for (size_t i = 0; i < count; ++i) {
    forest.decisions[i].if_true = {if_true[i], true_is_leaf[i] != 0};
    forest.decisions[i].if_false = {if_false[i], false_is_leaf[i] != 0};
    if (modes[i] == kMember) {
      chain_members(forest, i, members);
    } else {
      forest.decisions[i].comparison = numbered(modes[i], Comparison::NotEqual, "a node's mode");
    }
  }
  const Value scores =
      forest_scores(node, forest, feature_rows(node),
                    numbered(node.integer("aggregate_function", 1), Aggregate::Max, "aggregate_function"));
  return {
      cast(transformed(scores, numbered(node.integer("post_transform", 0), ScoreTransform::Probit, "post_transform")),
           node.input(0).dtype())};
}

}  // namespace

Operators ml_tree_operators() {
  static constexpr auto kRows = std::to_array<Operator>({
      {"ai.onnx.ml.TreeEnsembleRegressor", tree_regressor},
      {"ai.onnx.ml.TreeEnsembleClassifier", tree_classifier},
      {"ai.onnx.ml.TreeEnsemble", tree_ensemble},
  });
  return kRows;
}

}  // namespace keel::onnx
