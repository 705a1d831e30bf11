// Sums of unsigned bytes times signed bytes. VNNI and AMX are written as assembly, so that they need no compiler target
// of their own.
#pragma once

#include "backends/cpu/kernels/simd/bytes.h"
#include "backends/cpu/kernels/simd/multiply.h"

HWY_BEFORE_NAMESPACE();
namespace keel::cpu::HWY_NAMESPACE {

template <size_t RowCount, size_t VectorCount>
using IntegerSums = std::array<std::array<Integers, VectorCount>, RowCount>;

HWY_INLINE Integers splat_word(const uint8_t* from) {
  int32_t word = 0;
  std::memcpy(&word, from, sizeof(word));
  return hn::Set(kIntegers, word);
}

HWY_INLINE Integers load_words(const int8_t* from) {
  return hn::LoadU(kIntegers, reinterpret_cast<const int32_t*>(from));
}

// The sum of the products of each lane's two 16-bit halves.
HWY_INLINE Integers pair_products(Integers a, Integers b) {
  return hn::WidenMulPairwiseAdd(kIntegers, hn::BitCast(kShorts, a), hn::BitCast(kShorts, b));
}

// As assembly, or GCC reorders the additions of a line, and then copies or spills the sums.
HWY_INLINE void accumulate(Integers& sum, Integers terms) {
#if HWY_TARGET <= HWY_AVX2
  asm volatile("vpaddd %1, %0, %0" : "+v"(sum.raw) : "v"(terms.raw));
#elif HWY_ARCH_ARM_A64
  asm volatile("add %0.4s, %0.4s, %1.4s" : "+w"(sum.raw) : "w"(terms.raw));
#else
  asm volatile("paddd %1, %0" : "+x"(sum.raw) : "x"(terms.raw));
#endif
}

// Each way to add a line of a panel times four bytes of each row.

// For split rows: the even bytes and then the odd ones are multiplied as 16-bit pairs.
struct Widening {
  template <size_t RowCount, size_t VectorCount>
  static HWY_INLINE void add_line(IntegerSums<RowCount, VectorCount>& sums, const uint8_t* input, int64_t stride,
                                  int64_t depth, const int8_t* line) {
    const auto add_half = [&](const uint8_t* half, const auto& widened) {
      std::array<Integers, VectorCount> weights;
      for_each_sum<1, VectorCount>([&](int64_t /*row*/, int64_t v) {
        weights[v] = hn::BitCast(kIntegers, widened(hn::BitCast(kShorts, load_words(line + (v * kVectorBytes)))));
      });
      for_each_sum<RowCount, VectorCount>([&](int64_t r, int64_t v) {
        accumulate(sums[r][v], pair_products(splat_word(half + (r * stride)), weights[v]));
      });
    };
    add_half(input, [](auto pairs) { return hn::ShiftRight<8>(hn::ShiftLeft<8>(pairs)); });
    add_half(input + odd_half(depth), [](auto pairs) { return hn::ShiftRight<8>(pairs); });
  }
};

#if HWY_TARGET <= HWY_AVX2
struct Vnni {
  template <size_t RowCount, size_t VectorCount>
  static HWY_INLINE void add_line(IntegerSums<RowCount, VectorCount>& sums, const uint8_t* input, int64_t stride,
                                  int64_t /*depth*/, const int8_t* line) {
    for_each_sum<RowCount, VectorCount>([&](int64_t r, int64_t v) {
      const Integers a = splat_word(input + (r * stride));
      const Integers b = load_words(line + (v * kVectorBytes));
#if HWY_TARGET <= HWY_AVX3
      asm volatile("vpdpbusd %2, %1, %0" : "+v"(sums[r][v].raw) : "v"(a.raw), "v"(b.raw));
#else
      asm volatile("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums[r][v].raw) : "x"(a.raw), "x"(b.raw));
#endif
    });
  }
};
#endif

template <class Method, size_t RowCount, size_t VectorCount>
HWY_NOINLINE HWY_FLATTEN void multiply_integer_panel(const IntegerStrip& strip, int64_t column) {
  const int64_t depth = strip.depth;
  const int64_t stride = strip.input_stride;
  const int64_t ahead_step = strip.prefetch_step;
  const int8_t* line = strip.weights + (column * depth);
  uintptr_t ahead = strip.prefetch + (column / kPanelColumns * (depth / 4) * ahead_step);
  IntegerSums<RowCount, VectorCount> sums;
  for_each_sum<RowCount, VectorCount>([&](int64_t r, int64_t v) { sums[r][v] = hn::Zero(kIntegers); });
  const uint8_t* input = strip.input;
  const uint8_t* const end = input + depth;
  const auto add_line = [&] {
    prefetch(ahead);
    Method::add_line(sums, input, stride, depth, line);
    ahead += ahead_step;
    line += VectorCount * kVectorBytes;
    input += 4;
  };
  // A whole strip has so few other instructions that the loop's own count.
  while (RowCount == kStripRows && end - input >= 8) {
    add_line();
    add_line();
  }
  while (input < end) add_line();
  int32_t* const to = strip.sums + column;
  const int64_t to_stride = strip.sums_stride;
  for_each_sum<RowCount, VectorCount>(
      [&](int64_t r, int64_t v) { hn::StoreU(sums[r][v], kIntegers, to + (r * to_stride) + (v * kLanes)); });
}

// The panel at `column`.
template <class Method>
HWY_INLINE void multiply_integer_columns(const IntegerStrip& strip, int64_t column) {
  with_strip_size(strip.rows, strip.columns - column, [&]<size_t RowCount, size_t VectorCount>() {
    multiply_integer_panel<Method, RowCount, VectorCount>(strip, column);
  });
}

template <class Method>
void multiply_integers(const IntegerStrip& strip) {
  for (int64_t column = 0; column < strip.columns; column += kPanelColumns)
    multiply_integer_columns<Method>(strip, column);
}

// As Widening reads it.
inline HWY_NOINLINE HWY_FLATTEN IntegerStrip with_split_input(const IntegerStrip& strip) {
  IntegerStrip split = strip;
  split.input = strip.split_input;
  split.input_stride = split_bytes(strip.depth);
  for (int64_t row = 0; row < strip.rows; ++row)
    split_row(strip.input + (row * strip.input_stride), strip.depth, strip.split_input + (row * split.input_stride));
  return split;
}

inline void multiply_widened(const IntegerStrip& strip) { multiply_integers<Widening>(with_split_input(strip)); }

inline void pack_integers(const int8_t* weights, int64_t columns, int64_t depth, int64_t padded_depth, int8_t* panels) {
  for (int64_t first = 0; first < columns; first += kPanelColumns) {
    const int64_t width = panel_width(columns - first);
    const int64_t count = std::min(width, columns - first);
    const int8_t* from = weights + (first * depth);
    int8_t* panel = panels + (first * padded_depth);
    if (count < width || depth < padded_depth) std::memset(panel, 0, width * padded_depth);
    if (depth % 4 == 0) {
      transpose(reinterpret_cast<const float*>(from), depth / 4, reinterpret_cast<float*>(panel), width, count,
                depth / 4);
      continue;
    }
    for (int64_t column = 0; column < count; ++column) {
      for (int64_t k = 0; k < depth; ++k)
        panel[(((k / 4 * width) + column) * 4) + (k % 4)] = from[(column * depth) + k];
    }
  }
}

}  // namespace keel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
