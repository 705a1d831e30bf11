// Each rule against the integer form of its definition.
#include "base/percentile.h"

#include <gtest/gtest.h>

#include <numeric>
#include <random>

namespace keel {
namespace {

TEST(Percentile, FollowsEachRuleWhateverTheOrder) {
  std::mt19937 random(1);
  for (int count = 1; count <= 120; ++count) {
    std::vector<int> indices(count);
    std::iota(indices.begin(), indices.end(), 0);
    std::ranges::shuffle(indices, random);
    for (const int percent : {0, 25, 50, 75, 90, 95, 99, 100}) {
      const int scaled = percent * (count - 1);
      EXPECT_EQ(percentile(indices, percent, PercentileRule::NearestRank),
                std::max((count * percent + 99) / 100 - 1, 0));
      EXPECT_EQ(percentile(indices, percent, PercentileRule::NearestIndex), (scaled + 50) / 100);
      EXPECT_EQ(percentile(indices, percent, PercentileRule::LowerIndex), scaled / 100);
    }
  }
}

TEST(Percentile, MedianAveragesTheMiddleTwo) {
  EXPECT_EQ(median({7}), 7);
  EXPECT_EQ(median({9, 1, 4}), 4);
  EXPECT_EQ(median({9, 1, 5, 4}), 4.5);
  EXPECT_THROW(median({}), Error);
}

}  // namespace
}  // namespace keel
