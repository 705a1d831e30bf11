// Symbolic sizes: random expressions against plain integer arithmetic, and the identities that the compiler relies on.

#include "shape/dim.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "support/array.h"

namespace keel::test {
namespace {

constexpr std::array<Range, 3> kRanges = {{{0, 9}, {1, 6}, {-4, 5}}};
constexpr int kPoints = 24;
constexpr int kExpressions = 1500;

Dim size_named(SymbolId id, const char* name) { return Dim(Symbol{id, name, {0, kDimLimit}, true}); }

// A Dim, and the values that it should have at each point.
struct Expression {
  Dim dim;
  std::array<int64_t, kPoints> values{};
};

int64_t floor_quotient(int64_t a, int64_t b) {
  return b == 0 ? 0 : std::llround(std::floor(static_cast<double>(a) / static_cast<double>(b)));
}

class RandomDims : public testing::Test {
 protected:
  RandomDims() {
    for (int point = 0; point < kPoints; ++point) {
      for (size_t id = 0; id < kRanges.size(); ++id) {
        const auto [low, high] = kRanges[id];
        const int64_t corner = ((point >> id) & 1) != 0 ? high : low;
        points_[point][id] = point < 8 ? corner : random_.integer(low, high);
      }
    }
  }

  Expression make(int depth = 3) {
    if (depth == 0 || random_.integer(0, 5) == 0) return leaf();
    const Expression a = make(depth - 1);
    const Expression b = make(depth - 1);
    const auto combine = [&](const Dim& dim, auto function) {
      Expression result{dim};
      std::ranges::transform(a.values, b.values, result.values.begin(), function);
      return result;
    };
    const int64_t divisor = random_.integer(1, 6);
    switch (random_.integer(0, 11)) {
      case 0: return combine(a.dim + b.dim, std::plus());
      case 1: return combine(a.dim - b.dim, std::minus());
      case 2: return combine(a.dim * b.dim, std::multiplies());
      case 3: return combine(floor_div(a.dim, b.dim), floor_quotient);
      case 4: return combine(floor_div(a.dim, divisor), [&](int64_t x, int64_t) { return floor_quotient(x, divisor); });
      case 5:
        return combine(ceil_div(a.dim, divisor), [&](int64_t x, int64_t) { return -floor_quotient(-x, divisor); });
      case 6: return combine(min(a.dim, b.dim), std::ranges::min);
      case 7: return combine(max(a.dim, b.dim), std::ranges::max);
      case 8: return combine(is_less(a.dim, b.dim), std::less());
      case 9: return combine(is_equal(a.dim, b.dim), std::equal_to());
      case 10: return combine((a.dim * divisor) + b.dim, [&](int64_t x, int64_t y) { return (x * divisor) + y; });
      default:
        return combine(select(is_at_most(a.dim, divisor), a.dim, b.dim),
                       [&](int64_t x, int64_t y) { return x <= divisor ? x : y; });
    }
  }

  [[nodiscard]] std::array<int64_t, kPoints> evaluate(const Dim& dim) const {
    std::array<int64_t, kPoints> values{};
    std::ranges::transform(points_, values.begin(), [&](const auto& point) { return dim.evaluate(point); });
    return values;
  }

 private:
  Expression leaf() {
    Expression result;
    const auto id = static_cast<SymbolId>(random_.integer(0, 3));
    if (id == 3) {
      result.dim = random_.integer(-3, 8);
      result.values.fill(result.dim.value());
    } else {
      result.dim = Dim(Symbol{id, formatted("s{}", id), kRanges[id], true});
      std::ranges::transform(points_, result.values.begin(), [&](const auto& point) { return point[id]; });
    }
    return result;
  }

  Random random_;
  std::array<std::array<int64_t, kRanges.size()>, kPoints> points_{};
};

TEST_F(RandomDims, ValuesRangesAndDivisibility) {
  for (int i = 0; i < kExpressions; ++i) {
    const auto [dim, values] = make();
    ASSERT_EQ(evaluate(dim), values) << to_string(dim);
    ASSERT_LE(dim.range().low, std::ranges::min(values)) << to_string(dim);
    ASSERT_GE(dim.range().high, std::ranges::max(values)) << to_string(dim);
    for (const int64_t divisor : {2, 3}) {
      const bool divides = std::ranges::all_of(values, [&](int64_t value) { return value % divisor == 0; });
      ASSERT_TRUE(divides || !dim.divisible_by(divisor)) << to_string(dim);
    }
  }
}

TEST_F(RandomDims, WhatIsProvedHolds) {
  int proofs = 0;
  for (int i = 0; i < kExpressions; ++i) {
    const Expression a = make(2);
    const Expression b = make(2);
    EXPECT_TRUE(provably_at_most(a.dim, a.dim + 1)) << to_string(a.dim);
    if (!provably_at_most(a.dim, b.dim)) continue;
    ++proofs;
    ASSERT_TRUE(std::ranges::equal(a.values, b.values, std::less_equal())) << formatted("{} <= {}", a.dim, b.dim);
  }
  EXPECT_GT(proofs, kExpressions / 10);
}

TEST_F(RandomDims, ExactDivisionUndoesMultiplication) {
  for (int i = 0; i < kExpressions; ++i) {
    const Dim a = make(2).dim;
    const Dim b = make(2).dim;
    ASSERT_EQ(exact_div(a * b, b), b == 0 ? std::nullopt : std::optional(a)) << formatted("{} and {}", a, b);
    if (const std::optional<Dim> quotient = exact_div(a, b)) {
      ASSERT_EQ(evaluate(*quotient * b), evaluate(a)) << formatted("{} / {}", a, b);
    }
  }
}

TEST_F(RandomDims, TheFormIsCanonical) {
  for (int i = 0; i < kExpressions / 3; ++i) {
    const Dim a = make(2).dim;
    const Dim b = make(2).dim;
    const Dim c = make(2).dim;
    const Dim left = a * (b + c);
    const Dim right = (c * a) + (b * a);
    ASSERT_TRUE(left == right && left.hash() == right.hash()) << formatted("{} and {}", left, right);
    ASSERT_TRUE(a + b - a == b) << formatted("{} and {}", a, b);
  }
}

TEST(Dims, SizesOfLayersReachOneForm) {
  const Dim n = size_named(0, "n");
  const Dim m = size_named(1, "m");
  EXPECT_EQ(floor_div(n * m * 768, 64), n * m * 12);
  EXPECT_EQ(floor_div(floor_div(n, 2), 2), floor_div(n, 4));
  EXPECT_EQ(floor_div(n + 2 - 3, 2) + 1, floor_div(n + 6 - 7, 2) + 1);
  EXPECT_EQ(floor_div(n - 1, 2) + 1, ceil_div(n, 2));
  EXPECT_EQ(clamp(min(n, m), 0, n), min(m, n));
  EXPECT_EQ(is_equal(n, -1), 0);
  EXPECT_TRUE(provably_at_most(floor_div(n, 2), n));
  EXPECT_FALSE(provably_at_most(n, n * m));
}

TEST(Dims, RepeatedBoundsStayShortAndOtherNestingEnds) {
  const Dim n = size_named(0, "n");
  Dim sliced = n;
  for (int step = 0; step < 1000; ++step) sliced = max(sliced - 2, 0);
  EXPECT_EQ(sliced, max(n - 2000, 0));
  EXPECT_EQ(min(min(n, 9) + 1, 5), min(n + 1, 5));
  const auto nest = [&] {
    for (int step = 0; step < 1000; ++step) sliced = floor_div((3 * sliced) + n, 2);
  };
  EXPECT_THROW(nest(), DimTooLarge);
}

TEST(Dims, ThePartsOfAnAxisAddUpToIt) {
  const Dim n = size_named(0, "n");
  EXPECT_EQ(min(n, 3) + max(n - 3, 0), n);
  EXPECT_EQ((max(n, 3) + 1) + (min(n, 3) - 2), n + 2);
  EXPECT_EQ((min(n, 3) + max(n - 4, 0)).evaluate(std::array<int64_t, 1>{9}), 8);
}

TEST(Dims, LongSumsKeepTheirBounds) {
  Dim kept;
  Dim found;
  for (SymbolId id = 0; id < 90; ++id) {
    kept = kept + min(size_named(id, "n"), 300);
    if (id < 8) found = found + size_named(id, "n");
  }
  EXPECT_TRUE(provably_at_most(min(size_named(0, "n"), 300), found));
  EXPECT_FALSE(provably_at_most(kept, found));
  EXPECT_FALSE(provably_at_most(8, kept));
  EXPECT_TRUE(provably_at_most(min(kept, 200), kept));
}

TEST(Dims, KnowTheirSymbols) {
  const Dim n = size_named(0, "n");
  const Dim count(Symbol{.id = 4, .name = "count", .range = {0, 100}});
  std::set<SymbolId> symbols;
  (floor_div(min(n, count), 3) + 1).collect_symbols(symbols);
  EXPECT_EQ(symbols, (std::set{0, 4}));
  EXPECT_TRUE(min(n, count).depends_on_data());
  EXPECT_FALSE((n + count - count).depends_on_data());
  EXPECT_EQ((n + 1).symbol(), nullptr);
  EXPECT_EQ(to_string((n * count * 2) - 1), "2*n*count-1");
}

TEST(Dims, OverflowIsAnError) {
  const Dim n = size_named(0, "n");
  EXPECT_THROW(static_cast<void>((n * n).evaluate(std::array{kDimLimit})), Error);
  EXPECT_THROW(Dim(INT64_MAX) + 1, Error);
  EXPECT_EQ((n * n).range().high, INT64_MAX);
}

}  // namespace
}  // namespace keel::test
