// Exact integer products on the instruction that adds two byte products in 16 bits, for processors without VNNI.
//
// That instruction saturates, but only where the two inputs add up to more than 256 and also the two weights to more
// than 128 either way. Lines with such a pair are marked, in the weights when they are packed and in the input for each
// strip. A line with both marks is looked at again, and whatever was lost is added. A panel with many such lines is
// multiplied in 16-bit values instead.
#pragma once

#include <bit>
#include <optional>

#include "backends/cpu/kernels/simd/integer_multiply.h"

HWY_BEFORE_NAMESPACE();
namespace keel::cpu::HWY_NAMESPACE {

using Shorts = hn::Vec<decltype(kShorts)>;

template <class Unsigned, class Signed>
HWY_INLINE Shorts saturated_pairs(Unsigned a, Signed b) {
  return hn::SatWidenMulPairwiseAdd(kShorts, hn::BitCast(kBytes, a), hn::BitCast(hn::Repartition<int8_t, Floats>(), b));
}

HWY_INLINE Integers add_halves(Shorts pairs, int16_t factor = 1) {
  return hn::WidenMulPairwiseAdd(kIntegers, pairs, hn::Set(kShorts, factor));
}

// Wrong where it saturates.
struct Pairs {
  template <size_t RowCount, size_t VectorCount>
  static HWY_INLINE void add_line(IntegerSums<RowCount, VectorCount>& sums, const uint8_t* input, int64_t stride,
                                  int64_t /*depth*/, const int8_t* line) {
    for_each_sum<RowCount, VectorCount>([&](int64_t r, int64_t v) {
      accumulate(sums[r][v],
                 add_halves(saturated_pairs(splat_word(input + (r * stride)), load_words(line + (v * kVectorBytes)))));
    });
  }
};

inline HWY_FLATTEN void mark_weights(const int8_t* panels, int64_t columns, int64_t depth, uint64_t* marks) {
  for (int64_t column = 0; column < columns; column += kPanelColumns, marks += mark_words(depth)) {
    const int64_t line_bytes = 4 * panel_width(columns - column);
    std::fill_n(marks, mark_words(depth), 0);
    for (uint64_t line = 0; line < static_cast<uint64_t>(depth / 4); ++line, panels += line_bytes) {
      Shorts most = hn::Zero(kShorts);
      for (int64_t i = 0; i < line_bytes; i += kVectorBytes)
        most = hn::Max(most, hn::Abs(saturated_pairs(hn::Set(kBytes, 1), load_words(panels + i))));
      marks[line / 64] |= uint64_t{!hn::AllFalse(kShorts, most > hn::Set(kShorts, 128))} << (line % 64);
    }
  }
}

// One mark stands for all the strip's rows.
inline HWY_FLATTEN void mark_input(const IntegerStrip& strip, uint64_t* marks) {
  const auto marks_at = [&](int64_t k, const auto& read) {
    Shorts most = hn::Zero(kShorts);
    for (int64_t row = 0; row < strip.rows; ++row)
      most = hn::Max(most, saturated_pairs(read(strip.input + (row * strip.input_stride) + k), hn::Set(kBytes, 1)));
    const Integers excess = hn::BitCast(kIntegers, hn::Max(most - hn::Set(kShorts, 256), hn::Zero(kShorts)));
    return hn::BitsFromMask(kIntegers, excess > hn::Zero(kIntegers)) << (k / 4 % 64);
  };
  for (int64_t first = 0; first < strip.depth; first += 4 * 64) {
    const int64_t end = std::min(first + (4 * 64), strip.depth);
    uint64_t word = 0;
    int64_t k = first;
    for (; k + kVectorBytes <= end; k += kVectorBytes)
      word |= marks_at(k, [](const uint8_t* from) { return hn::LoadU(kBytes, from); });
    if (k < end) word |= marks_at(k, [=](const uint8_t* from) { return hn::LoadN(kBytes, from, end - k); });
    *marks++ = word;
  }
}

// Of one line of the panel at `column`. Even with both marks this is rare.
HWY_INLINE bool saturates(const IntegerStrip& strip, int64_t column, int64_t line) {
  constexpr hn::RebindToUnsigned<decltype(kShorts)> kTag;
  const int64_t width = panel_width(strip.columns - column);
  const int8_t* weights = strip.weights + (column * strip.depth) + (4 * line * width);
  auto most = hn::Zero(kTag);
  for (int64_t row = 0; row < strip.rows; ++row) {
    const Integers input = splat_word(strip.input + (row * strip.input_stride) + (4 * line));
    for_each_sum<1, kPanelVectors>([&](int64_t /*row*/, int64_t v) {
      const Shorts pairs = saturated_pairs(input, load_words(weights + (4 * std::min(v * kLanes, width - kLanes))));
      most = hn::Max(most, hn::BitCast(kTag, hn::Abs(pairs)));
    });
  }
  return !hn::AllFalse(kTag, most > hn::Set(kTag, 32766));
}

// Adds what saturation took from one line of the panel at `column`. That is less than 2^15 for each pair.
inline HWY_NOINLINE HWY_FLATTEN void mend_line(const IntegerStrip& shared, int64_t column, int64_t line) {
  const IntegerStrip strip = shared;
  const int64_t width = panel_width(strip.columns - column);
  for (int64_t i = 0; i < width; i += kLanes) {
    const Integers weights = load_words(strip.weights + (column * strip.depth) + (4 * ((line * width) + i)));
    const Integers even_weights = weights & hn::Set(kIntegers, 0x00ff00ff);
    const Integers odd_weights = weights ^ even_weights;
    for (int64_t row = 0; row < strip.rows; ++row) {
      const Integers input = splat_word(strip.input + (row * strip.input_stride) + (4 * line));
      const Shorts even = saturated_pairs(input, even_weights);
      const Shorts odd = saturated_pairs(input, odd_weights);
      int32_t* sums = strip.sums + (row * strip.sums_stride) + column + i;
      hn::StoreU(hn::LoadU(kIntegers, sums) + add_halves(even + odd - hn::SaturatedAdd(even, odd)), kIntegers, sums);
    }
  }
}

// For one row, whose bytes `nibbles` holds as their low halves and then their high ones. Eight lines of products with
// a half fit 16 bits.
template <size_t VectorCount>
HWY_NOINLINE HWY_FLATTEN void multiply_nibbles(const IntegerStrip& strip, const uint8_t* nibbles, int64_t column) {
  const int64_t depth = strip.depth;
  const uint8_t* const high_nibbles = nibbles + odd_half(depth);
  const int8_t* line = strip.weights + (column * depth);
  const auto each = [](const auto& body) {
    for_each_sum<1, VectorCount>([&](int64_t /*row*/, int64_t v) { body(v); });
  };
  std::array<Integers, VectorCount> sums;
  each([&](int64_t v) { sums[v] = hn::Zero(kIntegers); });
  const auto add_lines = [&]<int64_t kLines>(int64_t k) {
    std::array<Shorts, VectorCount> low, high;
    each([&](int64_t v) { low[v] = high[v] = hn::Zero(kShorts); });
    for_each_sum<kLines, VectorCount>([&](int64_t l, int64_t v) {
      const Integers weights = load_words(line);
      low[v] += saturated_pairs(splat_word(nibbles + k + (4 * l)), weights);
      high[v] += saturated_pairs(splat_word(high_nibbles + k + (4 * l)), weights);
      asm volatile("" : "+v"(low[v].raw), "+v"(high[v].raw));  // or GCC takes all the products first, and spills
      line += kVectorBytes;
    });
    each([&](int64_t v) { sums[v] += add_halves(low[v]) + add_halves(high[v], 16); });
  };
  int64_t k = 0;
  for (; k + 32 <= depth; k += 32) add_lines.template operator()<8>(k);
  for (; k < depth; k += 4) add_lines.template operator()<1>(k);
  each([&](int64_t v) { hn::StoreU(sums[v], kIntegers, strip.sums + column + (v * kLanes)); });
}

// One row takes no longer this way than by pairs, and needs no marks.
HWY_INLINE void multiply_one_row(const IntegerStrip& strip) {
  for_each_byte_vector(strip.input, strip.depth, [&](int64_t i, auto bytes) {
    hn::StoreU(bytes & hn::Set(kBytes, 15), kBytes, strip.split_input + i);
    hn::StoreU(hn::ShiftRight<4>(bytes), kBytes, strip.split_input + odd_half(strip.depth) + i);
  });
  for (int64_t column = 0; column < strip.columns; column += kPanelColumns) {
    with_strip_size<1>(1, strip.columns - column, [&]<size_t, size_t VectorCount>() {
      multiply_nibbles<VectorCount>(strip, strip.split_input, column);
    });
  }
}

inline HWY_FLATTEN void multiply_in_pairs(const IntegerStrip& strip) {
  if (strip.rows == 1) return multiply_one_row(strip);
  // Looking at a line again costs as much as widening this many.
  constexpr int64_t kLookingCost = 3;
  const int64_t words = mark_words(strip.depth);
  mark_input(strip, strip.input_marks);
  std::optional<IntegerStrip> split;
  const uint64_t* weight_marks = strip.weight_marks;
  for (int64_t column = 0; column < strip.columns; column += kPanelColumns, weight_marks += words) {
    int64_t marked = 0;
    for (int64_t i = 0; i < words; ++i) marked += hwy::PopCount(strip.input_marks[i] & weight_marks[i]);
    if (marked * kLookingCost > strip.depth / 4) {
      if (!split) split = with_split_input(strip);
      multiply_integer_columns<Widening>(*split, column);
      continue;
    }
    multiply_integer_columns<Pairs>(strip, column);
    for (int64_t i = 0; marked > 0; ++i) {
      for (uint64_t both = strip.input_marks[i] & weight_marks[i]; both != 0; both &= both - 1, --marked) {
        const int64_t line = (64 * i) + std::countr_zero(both);
        if (saturates(strip, column, line)) mend_line(strip, column, line);
      }
    }
  }
}

}  // namespace keel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
