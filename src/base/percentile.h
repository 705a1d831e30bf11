// Medians and percentiles of measurements, which may come in any order. There must be at least one.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

#include "base/error.h"

namespace keel {

// Which of n sorted values is percentile p. The tools that KeelRT stands in for disagree, and their figures must match.
enum class PercentileRule : std::uint8_t {
  NearestRank,   // the first that has p% of the values at or below it, as in trtexec
  NearestIndex,  // the one at p% of n - 1, rounded half up, as in perf_analyzer
  LowerIndex,    // the one at p% of n - 1, rounded down
};

// Always one of the values. `percent` is from 0 to 100.
template <class T>
T percentile(std::vector<T> values, double percent, PercentileRule rule) {
  ensure(!values.empty(), "a percentile of no values");
  const auto count = static_cast<double>(values.size());
  double index = percent / 100 * (count - 1);
  switch (rule) {
    case PercentileRule::NearestRank: index = count - 1 - std::floor((100 - percent) * count / 100); break;
    case PercentileRule::NearestIndex: index = std::round(index); break;
    case PercentileRule::LowerIndex: index = std::floor(index); break;
  }
  const auto place = values.begin() + static_cast<std::ptrdiff_t>(std::max(index, 0.0));
  std::ranges::nth_element(values, place);
  return *place;
}

// Of an even count, the mean of the middle two.
inline double median(const std::vector<double>& values) {
  const double lower = percentile(values, 50, PercentileRule::LowerIndex);
  return (lower + percentile(values, 50, PercentileRule::NearestIndex)) / 2;
}

}  // namespace keel
