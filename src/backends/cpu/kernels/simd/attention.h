// Attention over a cache that is read in place, with an online softmax.
#pragma once

#include <algorithm>
#include <cmath>
#include <limits>

#include "backends/cpu/kernels/attention_table.h"
#include "backends/cpu/kernels/simd/multiply.h"
#include "backends/cpu/kernels/simd/rows.h"
#include "base/attention_rules.h"

HWY_BEFORE_NAMESPACE();
namespace keel::cpu::HWY_NAMESPACE {

// Four sums for each of these queries leave registers for the operands.
constexpr size_t kQueriesTogether = kPanelVectors == 4 ? 4 : 3;
constexpr float kNoScore = -std::numeric_limits<float>::infinity();

HWY_INLINE void fetch_for_keys(const CachePrefetch& ahead, int64_t first, int64_t end) {
  for (int64_t at = first * ahead.step; at < end * ahead.step; at += 64) {
    prefetch(ahead.addresses[0] + at);
    prefetch(ahead.addresses[1] + at);
  }
}

// Calls `body.operator()<count>(first)` for groups of the queries.
template <size_t Count = kQueriesTogether, class Body>
HWY_INLINE void for_each_query_group(int64_t first, int64_t end, const Body& body) {
  for (; first + int64_t{Count} <= end; first += Count) body.template operator()<Count>(first);
  if constexpr (Count > 1) for_each_query_group<Count - 1>(first, end, body);
}

template <class Tag>
HWY_INLINE auto sum_of_blocks(Tag /*tag*/, hn::Vec<Tag> x) {
  if constexpr (hn::MaxLanes(Tag()) == 4) {
    return x;
  } else {
    const hn::Half<Tag> half;
    return sum_of_blocks(half, hn::LowerHalf(half, x) + hn::UpperHalf(half, x));
  }
}

// The sum of the lanes of each, as four floats.
HWY_INLINE auto sums_of_lanes(const std::array<Vector, 4>& x) {
  const auto fold = [](Vector a, Vector b)
                        HWY_ATTR { return hn::InterleaveLower(kFloats, a, b) + hn::InterleaveUpper(kFloats, a, b); };
  return sum_of_blocks(kFloats, fold(fold(x[0], x[2]), fold(x[1], x[3])));
}

template <size_t QueryCount>
HWY_NOINLINE HWY_FLATTEN void score_group(const CacheTile& shared, int64_t first, const float* queries, int64_t stride,
                                          float scale) {
  constexpr hn::FixedTag<float, 4> kFour;
  const CacheTile tile = shared;
  queries += first * stride;
  for (int64_t key = 0; key < tile.keys; key += 4) {
    if (first == 0) fetch_for_keys(tile.prefetch, key, key + 4);
    std::array<const float*, 4> rows;
    for_each_sum<4, 1>([&](int64_t k, int64_t /*v*/) {
      rows[k] = tile.cache + (std::min(key + k, tile.keys - 1) * tile.cache_stride);
    });
    Sums<QueryCount, 4> sums;
    for_each_sum<QueryCount, 4>([&](int64_t q, int64_t k) { sums[q][k] = splat(0); });
    for_each_vector(tile.depth, [&](int64_t i, auto access) {
      for_each_sum<4, QueryCount>([&](int64_t k, int64_t q) {
        sums[q][k] = hn::MulAdd(access.read(queries + (q * stride) + i), access.read(rows[k] + i), sums[q][k]);
      });
    });
    for_each_sum<QueryCount, 1>([&](int64_t q, int64_t /*v*/) {
      hn::StoreU(sums_of_lanes(sums[q]) * hn::Set(kFour, scale), kFour,
                 tile.scores + ((first + q) * tile.score_stride) + key);
    });
  }
}

inline void score_keys(const CacheTile& tile, const float* queries, int64_t stride, float scale) {
  for_each_query_group(0, tile.queries,
                       [&]<size_t Count>(int64_t first) { score_group<Count>(tile, first, queries, stride, scale); });
}

template <size_t QueryCount, size_t VectorCount, class Access>
HWY_NOINLINE HWY_FLATTEN void mix_group(const CacheTile& shared, int64_t first, int64_t column, float* states,
                                        int64_t stride, Access access) {
  const CacheTile tile = shared;
  const float* weights = tile.scores + (first * tile.score_stride);
  const float* values = tile.cache + column;
  Sums<QueryCount, VectorCount> sums;
  for_each_sum<QueryCount, VectorCount>([&](int64_t q, int64_t v) { sums[q][v] = splat(0); });
  for (int64_t key = 0; key < tile.keys; ++key, values += tile.cache_stride) {
    if (first == 0 && column == 0 && key % 4 == 0) fetch_for_keys(tile.prefetch, key, key + 4);
    for_each_sum<QueryCount, VectorCount>([&](int64_t q, int64_t v) {
      sums[q][v] =
          hn::MulAdd(splat(weights[(q * tile.score_stride) + key]), access.read(values + (v * kLanes)), sums[q][v]);
    });
  }
  for_each_sum<QueryCount, VectorCount>([&](int64_t q, int64_t v) {
    float* state = states + ((first + q) * stride) + column + (v * kLanes);
    access.write(access.read(state) + sums[q][v], state);
  });
}

inline void mix_values(const CacheTile& tile, float* states, int64_t stride) {
  for_each_query_group(0, tile.queries, [&]<size_t Count>(int64_t first) {
    int64_t column = 0;
    for (; column + (4 * kLanes) <= tile.depth; column += 4 * kLanes)
      mix_group<Count, 4>(tile, first, column, states, stride, Whole{});
    for_each_vector(tile.depth - column, [&](int64_t i, auto access) {
      mix_group<Count, 1>(tile, first, column + i, states, stride, access);
    });
  });
}

// exp(score - top), which is 0 for a score of -infinity even if that is the top.
HWY_INLINE Vector weight_of(Vector score, float top) {
  return exp_of_negative(score - splat(top == kNoScore ? 0 : top));
}

inline KEEL_INTERLEAVED void weigh_scores(float* scores, int64_t count, float softcap, const float* bias, float* state,
                                          int64_t depth) {
  if (softcap != 0)
    transform_row(scores, scores, count, [=](Vector x) { return splat(softcap) * tanh(x * splat(1 / softcap)); });
  for_each_vector(bias != nullptr ? count : 0, [=](int64_t i, auto access) {
    const Vector term = access.read(bias + i);
    access.write(hn::IfThenElse(hn::Le(term, splat(kHidingBias)), term, access.read(scores + i) + term), scores + i);
  });
  const Vector old_top = splat(state[depth + kTopScore]);
  // A NaN is passed over here, and spreads through the total.
  const float top =
      hn::ReduceMax(kFloats, reduce_lanes(
                                 count, old_top, [=](int64_t i, auto access) { return access.read(scores + i); },
                                 [](Vector a, Vector b) { return hn::Max(b, a); }));
  const Vector totals = reduce_lanes(
      count, splat(0),
      [=](int64_t i, auto access) {
        const Vector weights = weight_of(access.read(scores + i), top);
        access.write(weights, scores + i);
        return weights;
      },
      [](Vector a, Vector b) { return a + b; });
  const Vector factor = weight_of(old_top, top);
  for_each_vector(depth, [=](int64_t i, auto access) { access.write(access.read(state + i) * factor, state + i); });
  state[depth + kTopScore] = top;
  state[depth + kTotalWeight] = (state[depth + kTotalWeight] * hn::GetLane(factor)) + hn::ReduceSum(kFloats, totals);
}

inline HWY_FLATTEN void merge_states(float* state, const float* other, int64_t depth) {
  const float top = std::max(state[depth + kTopScore], other[depth + kTopScore]);
  const Vector own = weight_of(splat(state[depth + kTopScore]), top);
  const Vector theirs = weight_of(splat(other[depth + kTopScore]), top);
  for_each_vector(depth + kSoftmaxStateFloats, [=](int64_t i, auto access) {
    access.write(hn::MulAdd(access.read(state + i), own, access.read(other + i) * theirs), state + i);
  });
  state[depth + kTopScore] = top;
}

inline HWY_FLATTEN void finish_state(const float* state, float sink, int64_t depth, float* y) {
  const float top = std::max(state[depth + kTopScore], sink);
  const float own = hn::GetLane(weight_of(splat(state[depth + kTopScore]), top));
  const float total = (state[depth + kTotalWeight] * own) + hn::GetLane(weight_of(splat(sink), top));
  const Vector factor = splat(total == 0 ? 0 : own / total);
  for_each_vector(depth, [=](int64_t i, auto access) { access.write(access.read(state + i) * factor, y + i); });
}

inline HWY_FLATTEN void rotate_pairs(const Rotation& shared, float* x) {
  const Rotation rotation = shared;
  for_each_vector(rotation.pairs, [&](int64_t i, auto access) {
    const size_t elements = 2 * std::min(rotation.pairs - i, kLanes);
    Vector a;
    Vector b;
    if (rotation.interleaved) {
      const Vector low = hn::LoadN(kFloats, x + (2 * i), elements);
      const Vector high = elements > kLanes ? hn::LoadN(kFloats, x + (2 * i) + kLanes, elements - kLanes) : splat(0);
      a = hn::ConcatEven(kFloats, high, low);
      b = hn::ConcatOdd(kFloats, high, low);
    } else {
      a = access.read(x + i);
      b = access.read(x + rotation.pairs + i);
    }
    const Vector cosine = access.read(rotation.cosines + i);
    const Vector sine = access.read(rotation.sines + i);
    const Vector first = (a * cosine) - (b * sine);
    const Vector second = (a * sine) + (b * cosine);
    if (rotation.interleaved) {
      hn::StoreN(hn::InterleaveWholeLower(kFloats, first, second), kFloats, x + (2 * i), elements);
      if (elements > kLanes)
        hn::StoreN(hn::InterleaveWholeUpper(kFloats, first, second), kFloats, x + (2 * i) + kLanes, elements - kLanes);
    } else {
      access.write(first, x + i);
      access.write(second, x + rotation.pairs + i);
    }
  });
}

inline HWY_FLATTEN void widen_halves(DType dtype, const void* from, int64_t count, float* to) {
  constexpr hn::Rebind<uint16_t, Floats> kHalves;
  const auto* halves = static_cast<const uint16_t*>(from);
  for_each_vector(count, [=](int64_t i, auto access) {
    const auto bits = i + kLanes <= count ? hn::LoadU(kHalves, halves + i) : hn::LoadN(kHalves, halves + i, count - i);
    access.write(dtype == DType::F16 ? hn::PromoteTo(kFloats, hn::BitCast(hn::Rebind<hwy::float16_t, Floats>(), bits))
                                     : hn::BitCast(kFloats, hn::ShiftLeft<16>(hn::PromoteTo(kIntegers, bits))),
                 to + i);
  });
}

// The numbers that the `count` codes of a row from the `first` on stand for, before their scale.
template <CacheCoding Coding>
HWY_INLINE Vector cached_numbers(const uint8_t* row, int64_t first, int64_t count) {
  constexpr hn::Rebind<uint8_t, Floats> kBytes;
  const auto read = [&](auto tag, int64_t at, int64_t bytes) HWY_ATTR {
    return count >= kLanes ? hn::LoadU(tag, row + at) : hn::LoadN(tag, row + at, bytes);
  };
  const auto all = [](int32_t value) HWY_ATTR { return hn::Set(kIntegers, value); };
  if constexpr (Coding == CacheCoding::Int4) {
    constexpr hn::Repartition<uint16_t, hn::Rebind<uint8_t, Floats>> kPairs;
    const auto pairs = hn::PromoteTo(kPairs, read(hn::Rebind<uint8_t, decltype(kPairs)>(), first / 2, count / 2));
    const auto spread = hn::And(hn::Or(pairs, hn::ShiftLeft<4>(pairs)), hn::Set(kPairs, 0x0f0f));
    return hn::ConvertTo(kFloats, hn::PromoteTo(kIntegers, hn::BitCast(kBytes, spread)) - all(8));
  } else {
    const auto codes = hn::PromoteTo(kIntegers, hn::BitCast(hn::Rebind<int8_t, Floats>(), read(kBytes, first, count)));
    if constexpr (Coding == CacheCoding::Int8) return hn::ConvertTo(kFloats, codes);
    const auto rest = hn::And(codes, all(0x7f));
    const auto normal =
        hn::IfThenElse(hn::Eq(rest, all(0x7f)), all(0x7fc00000), hn::ShiftLeft<20>(rest) + all(120 << 23));
    const auto subnormal = hn::BitCast(kIntegers, hn::ConvertTo(kFloats, rest) * splat(0x1p-9F));
    return hn::CopySignToAbs(hn::BitCast(kFloats, hn::IfThenElse(hn::Lt(rest, all(8)), subnormal, normal)),
                             hn::BitCast(kFloats, codes));
  }
}

template <CacheCoding Coding>
HWY_NOINLINE HWY_FLATTEN void decode_as(const uint8_t* row, int64_t rows, int64_t depth, const float* scales,
                                        float* to) {
  for (; rows > 0; --rows, row += Coding == CacheCoding::Int4 ? depth / 2 : depth, to += depth) {
    for_each_vector(depth, [=](int64_t i, auto access) {
      const int64_t count = std::is_same_v<decltype(access), Whole> ? kLanes : depth - i;
      access.write(cached_numbers<Coding>(row, i, count) * access.read(scales + i), to + i);
    });
  }
}

inline void decode_rows(CacheCoding coding, const void* from, int64_t rows, int64_t depth, const float* scales,
                        float* to) {
  const auto decode = coding == CacheCoding::Int8   ? decode_as<CacheCoding::Int8>
                      : coding == CacheCoding::Int4 ? decode_as<CacheCoding::Int4>
                                                    : decode_as<CacheCoding::Float8>;
  decode(static_cast<const uint8_t*>(from), rows, depth, scales, to);
}

}  // namespace keel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
