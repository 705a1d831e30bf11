// Decision trees as tables. Every sample descends every tree at once, one level in each step, so a forest is a few
// gathers for each level of its deepest tree, however many trees it has.
#pragma once

#include <array>

#include "onnx/import/node_context.h"

namespace keel::onnx {

// In the order of TreeEnsemble's numbers.
enum class Comparison : std::uint8_t { AtMost, Less, AtLeast, Greater, Equal, NotEqual };
enum class Aggregate : std::uint8_t { Average, Sum, Min, Max };

struct Forest {
  // A decision, or a leaf.
  struct Link {
    int64_t index = 0;
    bool is_leaf = false;
  };

  struct Decision {
    int64_t feature = 0;
    Comparison comparison = Comparison::AtMost;
    double threshold = 0;
    bool is_true_for_nan = false;
    Link if_true, if_false;
  };

  struct Weight {
    int64_t leaf = 0;
    int64_t target = 0;
    double value = 0;
  };

  std::vector<Link> roots;
  std::vector<Decision> decisions;
  std::vector<Weight> weights;
  int64_t leaf_count = 0;
  int64_t target_count = 0;
};

// From x[sample, feature] to [sample, target], in x's type. Fails if the forest's links, features or targets are out of
// range, or if it has a cycle.
Value forest_scores(NodeContext& node, const Forest& forest, Value x, Aggregate aggregate);

}  // namespace keel::onnx
