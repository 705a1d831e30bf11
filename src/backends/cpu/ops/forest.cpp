// A block of samples descends a few trees together, one level in each round, and a pair of a sample and a tree leaves
// the list when it reaches a leaf. So no branch depends on the data, and the work follows the paths' own lengths.
#include "backends/cpu/ops/forest.h"

#include <array>
#include <cmath>
#include <vector>

#include "base/scalar_math.h"

namespace keel::cpu {
namespace {

constexpr int64_t kBlockSamples = 64;
constexpr int64_t kBlockPairs = 512;

// The index of a decision, or the complement of a leaf's.
using TreeLink = int32_t;

template <class T>
struct Trees {
  struct Decision {
    T high;
    int32_t feature;
    std::array<TreeLink, 2> next;  // if the test fails, and if it passes
  };
  // Most forests have no use for these, so they stay out of the decisions' cache lines.
  struct RareTests {
    T low;
    int32_t passes_nan;
  };

  std::vector<Decision> decisions;
  std::vector<RareTests> rare_tests;  // of each decision
  std::vector<TreeLink> roots;
  bool has_only_bounds = true;  // no test has a low end or passes NaN
};

template <class T>
Trees<T> trees_of(PackedOperands packed, int64_t slots, int64_t count) {
  const auto integers = [&](ForestScores::Operand which) { return static_cast<const int64_t*>(packed[which]); };
  const int64_t* next = integers(ForestScores::kNext);
  std::vector<TreeLink> links(slots);
  TreeLink decisions = 0;
  for (int64_t slot = 0; slot < slots; ++slot)
    links[slot] = next[slot] + 1 == slot ? ~static_cast<TreeLink>(integers(ForestScores::kLeaves)[slot]) : decisions++;
  Trees<T> trees{.roots = {links.end() - count, links.end()}};
  trees.decisions.reserve(decisions);
  for (int64_t slot = 0; slot < slots; ++slot) {
    if (links[slot] < 0) continue;
    const T low = static_cast<const T*>(packed[ForestScores::kLow])[slot];
    const uint8_t passes_nan = static_cast<const uint8_t*>(packed[ForestScores::kPassesNan])[slot];
    trees.rare_tests.push_back({low, passes_nan});
    trees.decisions.push_back({static_cast<const T*>(packed[ForestScores::kHigh])[slot],
                               static_cast<int32_t>(integers(ForestScores::kFeatures)[slot]),
                               {links[next[slot] + 1], links[next[slot]]}});
    if (low != -std::numeric_limits<T>::infinity() || passes_nan != 0) trees.has_only_bounds = false;
  }
  return trees;
}

// Pairs are numbered tree by tree, kBlockSamples or fewer to a tree.
template <class T>
struct Descent {
  struct Walker {
    TreeLink at;
    uint16_t pair, row;
  };

  std::array<Walker, kBlockPairs> walkers;
  std::array<TreeLink, kBlockPairs> reached;

  template <bool kOnlyBounds>
  void descend(const Trees<T>& trees, int64_t count, const T* samples, int64_t features) {
    const auto* decisions = trees.decisions.data();
    while (count > 0) {
      TreeLink any = 0;
#pragma GCC unroll 4
      for (Walker& walker : std::span(walkers.data(), count)) {
        const auto& decision = decisions[walker.at];
        const T x = samples[(walker.row * features) + decision.feature];
        int passes = x <= decision.high ? 1 : 0;
        if constexpr (!kOnlyBounds) {
          const auto [low, passes_nan] = trees.rare_tests[walker.at];
          passes = (passes & (low <= x ? 1 : 0)) | (passes_nan & (std::isnan(x) ? 1 : 0));
        }
        any |= walker.at = decision.next[passes];
      }
      if (any >= 0) continue;
      // This is a pass of its own because each store's address waits for the decision before it.
      Walker* kept = walkers.data();
#pragma GCC unroll 4
      for (const Walker walker : std::span(walkers.data(), count)) {
        reached[walker.pair] = walker.at;
        *kept = walker;
        kept += walker.at >= 0 ? 1 : 0;
      }
      count = kept - walkers.data();
    }
  }

  void find_leaves(const Trees<T>& trees, Interval some, const T* samples, int64_t rows, int64_t features) {
    int64_t count = 0;
    uint16_t pair = 0;
    for (const TreeLink root : std::span(trees.roots).subspan(some.first, some.count)) {
      for (int64_t row = 0; row < rows; ++row, ++pair) {
        reached[pair] = root;
        if (root >= 0) walkers[count++] = {root, pair, static_cast<uint16_t>(row)};
      }
    }
    trees.has_only_bounds ? descend<true>(trees, count, samples, features)
                          : descend<false>(trees, count, samples, features);
  }
};

template <class T>
void score_block(const Trees<T>& trees, MapOp combine, const Call& call, Interval rows, int64_t features,
                 int64_t targets) {
  const T* values = call.operand<T>(ForestScores::kValues);
  T* scores = call.operand<T>(ForestScores::kScores) + (rows.first * targets);
  constexpr T kInfinity = std::numeric_limits<T>::infinity();
  std::fill_n(scores, rows.count * targets, combine == MapOp::Add ? 0 : combine == MapOp::Min ? kInfinity : -kInfinity);
  Descent<T> descent;
  const int64_t together = kBlockPairs / rows.count;
  for (int64_t part = 0; part * together < std::ssize(trees.roots); ++part) {
    const Interval some = part_of(std::ssize(trees.roots), together, part);
    descent.find_leaves(trees, some, call.operand<T>(ForestScores::kSamples) + (rows.first * features), rows.count,
                        features);
    for (int64_t row = 0; row < rows.count; ++row) {
      for (int64_t target = 0; target < targets; ++target) {
        T score = scores[(row * targets) + target];
        for (int64_t pair = row; pair < some.count * rows.count; pair += rows.count) {
          const T value = values[(~descent.reached[pair] * targets) + target];
          score = combine == MapOp::Add ? score + value : scalar::apply(combine, score, value);
        }
        scores[(row * targets) + target] = score;
      }
    }
  }
}

template <class T>
std::unique_ptr<Kernel> forest_kernel(const Machine& machine, const ForestScores& forest,
                                      const operation::Composite& op, PackedOperands packed) {
  // A plan that is only shown has no tables.
  const auto trees = std::make_shared<const Trees<T>>(
      packed[ForestScores::kNext] == nullptr
          ? Trees<T>()
          : trees_of<T>(packed, op.operands[ForestScores::kNext].shape[0].value(), forest.trees));
  return kernel_of([machine, trees, combine = combiner(forest.combine),
                    shape = op.operands[ForestScores::kSamples].shape,
                    targets = op.results[0].shape[1].value()](SymbolValues symbols) {
    const int64_t rows = shape[0].evaluate(symbols);
    const int64_t features = shape[1].evaluate(symbols);
    const auto cycles = static_cast<double>(std::ssize(trees->roots) * (24 + targets));
    const int64_t block =
        std::min(kBlockSamples, ceil_div(rows, machine.threads_for(static_cast<double>(rows) * cycles)));
    const Split split(machine, ceil_div(rows, block), static_cast<double>(block) * cycles);
    return launch_of("forest", 0, [=](const Call& call) {
      split.run(call.team, [&](int64_t first, int64_t end, int /*seat*/) {
        for (int64_t index = first; index < end; ++index)
          score_block(*trees, combine, call, part_of(rows, block, index), features, targets);
      });
    });
  });
}

}  // namespace

std::unique_ptr<Kernel> make_forest_kernel(const Machine& machine, const ForestScores& forest,
                                           const operation::Composite& op, PackedOperands packed) {
  return op.results[0].dtype == DType::F64 ? forest_kernel<double>(machine, forest, op, packed)
                                           : forest_kernel<float>(machine, forest, op, packed);
}

}  // namespace keel::cpu
