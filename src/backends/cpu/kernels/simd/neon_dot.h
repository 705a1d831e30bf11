// Sums of unsigned bytes times signed bytes with Arm's dot products. Only the newest cores can mix the two kinds, so
// the weights are packed with 128 added, and each sum starts at -128 times its row's total. That is exact modulo 2^32.
// As for VNNI, the instruction is written as assembly, so that it needs no compiler target of its own.
#pragma once

#include "backends/cpu/kernels/simd/integer_multiply.h"

HWY_BEFORE_NAMESPACE();
namespace keel::cpu::HWY_NAMESPACE::dot {

using Starts = std::array<int32_t, kStripRows>;

inline void pack(const int8_t* weights, int64_t columns, int64_t depth, int64_t padded_depth, int8_t* panels) {
  pack_integers(weights, columns, depth, padded_depth, panels);
  auto* bytes = reinterpret_cast<uint8_t*>(panels);
  copy_vectors(bytes, 0x80, (columns + kLanes - 1) / kLanes * kLanes * padded_depth, bytes);
}

// Adds to each sum its four weights times the four bytes in one lane of `input`.
template <int kLane>
HWY_INLINE void add_dots(Integers& sums, Integers weights, Integers input) {
  asm volatile(".arch_extension dotprod\n\tudot %0.4s, %1.16b, %2.4b[%3]"
               : "+w"(sums.raw)
               : "w"(weights.raw), "w"(input.raw), "n"(kLane));
}

template <int kLane, size_t RowCount, size_t VectorCount>
HWY_INLINE void add_line(IntegerSums<RowCount, VectorCount>& sums, const std::array<Integers, RowCount>& input,
                         const int8_t*& line) {
  for_each_sum<VectorCount, RowCount>(
      [&](int64_t v, int64_t r) { add_dots<kLane>(sums[r][v], load_words(line + (v * kVectorBytes)), input[r]); });
  line += VectorCount * kVectorBytes;
}

inline int32_t start_of(const uint8_t* row, int64_t depth) {
  Integers totals = hn::Zero(kIntegers);
  for_each_byte_vector(row, depth, [&](int64_t /*position*/, auto bytes) {
    asm(".arch_extension dotprod\n\tudot %0.4s, %1.16b, %2.16b"
        : "+w"(totals.raw)
        : "w"(bytes.raw), "w"(hn::Set(kBytes, 128).raw));
  });
  return hn::ReduceSum(kIntegers, hn::Neg(totals));
}

template <size_t RowCount, size_t VectorCount>
HWY_NOINLINE HWY_FLATTEN void multiply_panel(const IntegerStrip& strip, int64_t column, const Starts& starts) {
  const int64_t depth = strip.depth;
  const int64_t stride = strip.input_stride;
  const int64_t ahead_step = strip.prefetch_step;
  const uint8_t* const first_row = strip.input;
  const int8_t* line = strip.weights + (column * depth);
  uintptr_t ahead = strip.prefetch + (column / kPanelColumns * (depth / 4) * ahead_step);
  IntegerSums<RowCount, VectorCount> sums;
  for_each_sum<RowCount, VectorCount>([&](int64_t r, int64_t v) { sums[r][v] = hn::Set(kIntegers, starts[r]); });
  std::array<Integers, RowCount> input;
  int64_t k = 0;
  for (; k + kVectorBytes <= depth; k += kVectorBytes, ahead += 4 * ahead_step) {
    prefetch(ahead);
    for_each_sum<RowCount, 1>([&](int64_t r, int64_t /*v*/) {
      input[r] = hn::BitCast(kIntegers, hn::LoadU(kBytes, first_row + (r * stride) + k));
    });
    add_line<0>(sums, input, line);
    add_line<1>(sums, input, line);
    add_line<2>(sums, input, line);
    add_line<3>(sums, input, line);
  }
  for (; k < depth; k += 4) {
    for_each_sum<RowCount, 1>([&](int64_t r, int64_t /*v*/) { input[r] = splat_word(first_row + (r * stride) + k); });
    add_line<0>(sums, input, line);
  }
  int32_t* const to = strip.sums + column;
  const int64_t to_stride = strip.sums_stride;
  for_each_sum<RowCount, VectorCount>(
      [&](int64_t r, int64_t v) { hn::StoreU(sums[r][v], kIntegers, to + (r * to_stride) + (v * kLanes)); });
}

inline void multiply(const IntegerStrip& strip) {
  Starts starts{};
  for (int64_t row = 0; row < strip.rows; ++row)
    starts[row] = start_of(strip.input + (row * strip.input_stride), strip.depth);
  for (int64_t column = 0; column < strip.columns; column += kPanelColumns) {
    with_strip_size(strip.rows, strip.columns - column, [&]<size_t RowCount, size_t VectorCount>() {
      dot::multiply_panel<RowCount, VectorCount>(strip, column, starts);
    });
  }
}

}  // namespace keel::cpu::HWY_NAMESPACE::dot
HWY_AFTER_NAMESPACE();
