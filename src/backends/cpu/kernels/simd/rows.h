// Kernels that reduce a row: sums, norms and softmax.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "backends/cpu/kernels/simd/math.h"
#include "backends/cpu/kernels/table.h"
#include "base/attention_rules.h"

HWY_BEFORE_NAMESPACE();
namespace keel::cpu::HWY_NAMESPACE {

// Combines `term(position, access)` over a row, lane by lane, in four chains that hide the latency of `combine`.
template <class Term, class Combine>
HWY_INLINE Vector reduce_lanes(int64_t count, Vector identity, const Term& term, const Combine& combine) {
  Vector a = identity;
  Vector b = identity;
  Vector c = identity;
  Vector d = identity;
  int64_t i = 0;
  for (; i + (4 * kLanes) <= count; i += 4 * kLanes) {
    a = combine(a, term(i, Whole{}));
    b = combine(b, term(i + kLanes, Whole{}));
    c = combine(c, term(i + (2 * kLanes), Whole{}));
    d = combine(d, term(i + (3 * kLanes), Whole{}));
  }
  for_each_vector(count - i,
                  [&](int64_t j, auto access) { a = combine(a, access.or_else(term(i + j, access), identity)); });
  return combine(combine(a, b), combine(c, d));
}

// Stretches are summed in float32 and their sums in float64, so the error does not grow with the row.
template <class Term>
HWY_INLINE double sum_terms(int64_t count, const Term& term) {
  constexpr int64_t kStretch = 1024;
  double total = 0;
  for (int64_t first = 0; first < count; first += kStretch) {
    const Vector lanes = reduce_lanes(
        std::min(kStretch, count - first), splat(0), [&](int64_t i, auto access) { return term(first + i, access); },
        [](Vector a, Vector b) { return a + b; });
    total += hn::ReduceSum(kFloats, lanes);
  }
  return total;
}

inline HWY_FLATTEN float sum(const float* x, int64_t count) {
  return static_cast<float>(sum_terms(count, [=](int64_t i, auto access) { return access.read(x + i); }));
}

inline HWY_FLATTEN float greatest_magnitude(const float* x, int64_t count) {
  // As integers, magnitudes keep their order and NaN comes last.
  auto greatest = hn::Zero(kIntegers);
  for_each_vector(count, [&](int64_t i, auto access) {
    greatest = hn::Max(greatest, hn::BitCast(kIntegers, hn::Abs(access.read(x + i))));
  });
  return hwy::BitCastScalar<float>(hn::ReduceMax(kIntegers, greatest));
}

inline HWY_FLATTEN void bias_scores(const SoftmaxRows& shared, const float* bias, int64_t bias_stride, float* scores) {
  const SoftmaxRows block = shared;
  for (int64_t row = 0; row < block.rows; ++row, bias += bias_stride, scores += block.stride) {
    for_each_vector(block.columns, [=](int64_t i, auto access) {
      const Vector term = access.read(bias + i);
      access.write(term + hn::IfThenZeroElse(term <= splat(kHidingBias), access.read(scores + i)), scores + i);
    });
  }
}

// Each pass goes over several short rows before the next begins, so that one row's latency hides behind the others.
inline HWY_FLATTEN void norm(const NormRows& shared, const float* x, float* y) {
  constexpr int64_t kMostTogether = 8;
  constexpr int64_t kMostElements = 2048;
  const NormRows block = shared;
  const int64_t columns = block.columns;
  const int64_t together = std::clamp<int64_t>(kMostElements / std::max<int64_t>(columns, 1), 1, kMostTogether);
  const double share = 1 / static_cast<double>(columns);
  // A float32 mean can be off by more than the spread, so the mean of what is left is taken away as well.
  std::array<float, kMostTogether> means{};
  std::array<float, kMostTogether> rests{};
  std::array<float, kMostTogether> factors{};
  for (int64_t left = block.rows; left > 0; left -= together) {
    const int64_t rows = std::min(together, left);
    const auto rough = [&](int64_t row) {
      return [from = x + (row * columns), mean = splat(means[row])](int64_t i, auto access) {
        return access.read(from + i) - mean;
      };
    };
    for (int64_t row = 0; row < rows && block.centred; ++row)
      means[row] = static_cast<float>(sum(x + (row * columns), columns) * share);
    for (int64_t row = 0; row < rows && block.centred; ++row)
      rests[row] = static_cast<float>(sum_terms(columns, rough(row)) * share);
    for (int64_t row = 0; row < rows; ++row) {
      const double squares = sum_terms(columns, [at = rough(row), rest = splat(rests[row])](int64_t i, auto access) {
        const Vector deviation = at(i, access) - rest;
        return deviation * deviation;
      });
      factors[row] = static_cast<float>(1 / std::sqrt((squares * share) + block.epsilon));
    }
    for (int64_t row = 0; row < rows; ++row, y += columns) {
      const auto at = rough(row);
      const Vector rest = splat(rests[row]);
      const Vector factor = splat(factors[row]);
      for_each_vector(columns, [&](int64_t i, auto access) {
        Vector value = (at(i, access) - rest) * factor;
        if (block.scale != nullptr) value = value * access.read(block.scale + i);
        if (block.shift != nullptr) value = value + access.read(block.shift + i);
        access.write(value, y + i);
      });
    }
    x += rows * columns;
  }
}

// Rows that would leave most of a vector empty share the vectors of their exponentials.
template <int64_t kColumns>
HWY_INLINE void softmax_of_few(int64_t rows, const float* x, float* y) {
  constexpr int64_t kBlock = 256 * kColumns;
  for (int64_t first = 0; first < rows * kColumns; first += kBlock) {
    const int64_t end = std::min(first + kBlock, rows * kColumns);
    for (int64_t at = first; at < end; at += kColumns) {
      float top = x[at];
      for (int64_t i = 1; i < kColumns; ++i) top = std::max(top, x[at + i]);
      for (int64_t i = 0; i < kColumns; ++i) y[at + i] = x[at + i] - top;
    }
    for_each_vector(end - first, [&](int64_t i, auto access) {
      access.write(exp_of_negative(access.read(y + first + i)), y + first + i);
    });
    for (int64_t at = first; at < end; at += kColumns) {
      float total = y[at];
      for (int64_t i = 1; i < kColumns; ++i) total += y[at + i];
      const float factor = 1 / total;
      for (int64_t i = 0; i < kColumns; ++i) y[at + i] *= factor;
    }
  }
}

// Short rows go together, as a norm's do.
inline KEEL_INTERLEAVED void softmax(const SoftmaxRows& shared, const float* x, float* y) {
  constexpr float kMasked = -std::numeric_limits<float>::infinity();
  constexpr int64_t kGroup = 8;
  const auto [rows, columns, stride, zero_masked_rows] = shared;
  if (stride == columns && !zero_masked_rows) {
    if (columns == 2) return softmax_of_few<2>(rows, x, y);
    if (columns == 3) return softmax_of_few<3>(rows, x, y);
    if (columns == 4) return softmax_of_few<4>(rows, x, y);
  }
  const int64_t group = columns <= 512 ? kGroup : 1;
  for (int64_t first = 0; first < rows; first += group) {
    const int64_t count = std::min(group, rows - first);
    std::array<float, kGroup> values;  // each row's greatest element, then the inverse of its sum
    for (int64_t r = 0; r < count; ++r) {
      // A NaN is passed over here, and spreads through the sum.
      const Vector tops = reduce_lanes(
          columns, splat(kMasked),
          [row = x + ((first + r) * stride)](int64_t i, auto access) { return access.read(row + i); },
          [](Vector a, Vector b) { return hn::Max(b, a); });
      values[r] = hn::ReduceMax(kFloats, tops);
    }
    for (int64_t r = 0, at = first * stride; r < count; ++r, at += stride) {
      const Vector shift = splat(zero_masked_rows && values[r] == kMasked ? 0 : values[r]);
      const auto power = [=](int64_t i, auto access) {
        const Vector value = exp_of_negative(access.read(x + at + i) - shift);
        access.write(value, y + at + i);
        return value;
      };
      const auto total = static_cast<float>(sum_terms(columns, power));
      values[r] = total == 0 ? 0 : 1 / total;  // only a masked row sums to 0
    }
    for (int64_t r = 0, at = first * stride; r < count; ++r, at += stride) {
      transform_row(y + at, y + at, columns, [factor = splat(values[r])](Vector weight) { return weight * factor; });
    }
  }
}

inline KEEL_INTERLEAVED void log_softmax(const float* x, int64_t count, float* y) {
  // A NaN is passed over here, and spreads through the sum.
  const Vector top = hn::MaxOfLanes(kFloats, reduce_lanes(
                                                 count, splat(-std::numeric_limits<float>::infinity()),
                                                 [=](int64_t i, auto access) { return access.read(x + i); },
                                                 [](Vector a, Vector b) { return hn::Max(b, a); }));
  // The greatest elements are counted apart, since a sum that held their ones would lose small terms.
  int64_t tops = 0;
  const double others = sum_terms(count, [&](int64_t i, auto access) {
    const Vector shifted = access.or_else(access.read(x + i) - top, splat(-1));
    const auto is_top = shifted == splat(0);
    tops += static_cast<int64_t>(hn::CountTrue(kFloats, is_top));
    return hn::IfThenZeroElse(is_top, exp_of_negative(shifted));
  });
  const Vector logarithm = splat(static_cast<float>(std::log1p(others + static_cast<double>(tops - 1))));
  transform_row(x, y, count, [=](Vector value) { return (value - top) - logarithm; });
}

}  // namespace keel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
