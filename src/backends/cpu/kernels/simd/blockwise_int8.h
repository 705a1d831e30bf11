// Weights of 2, 4 or 8 bits times rows that are rounded to int8 in the same blocks. A lane holds one column, so no sum
// crosses lanes, and the weights are unpacked in registers: one kernel serves a lone row and a prompt.
#pragma once

#include <cstring>
#include <limits>

#include "backends/cpu/kernels/blockwise_table.h"
#include "backends/cpu/kernels/simd/blockwise_float.h"
#include "backends/cpu/kernels/simd/integer_multiply.h"

HWY_BEFORE_NAMESPACE();
namespace keel::cpu::HWY_NAMESPACE {

// The integer sums of a strip fill half of the vector registers.
constexpr size_t kInt8Vectors = 2;
constexpr size_t kInt8Rows = 2 * kPanelVectors;
constexpr int64_t kInt8Columns = kInt8Vectors * kLanes;
constexpr int64_t kInt8Run = 16;  // elements of one row that lie together
constexpr hn::Repartition<int8_t, Floats> kSignedBytes;

// Exchanges the bits under the mask with those `kShift` places higher.
template <int kShift>
HWY_INLINE Integers swap_bits(Integers words, int32_t mask) {
  const Integers difference = (words ^ hn::ShiftRight<kShift>(words)) & hn::Set(kIntegers, mask);
  return words ^ difference ^ hn::ShiftLeft<kShift>(difference);
}

inline HWY_FLATTEN void interleave(const BlockwiseRows<uint8_t>& shared, std::byte* panel) {
  const BlockwiseRows<uint8_t> weights = shared;
  const int64_t words = weights.block * weights.bits / 32;
  const int64_t block_bytes =
      kInt8Columns * interleaved_block_bytes(weights.bits, weights.block, weights.zero_points != nullptr);
  if (weights.rows < kInt8Columns) std::memset(panel, 0, weights.blocks * block_bytes);
  for (int64_t block = 0; block < weights.blocks; ++block, panel += block_bytes) {
    auto* scales = reinterpret_cast<float*>(panel);
    auto* zero_points = reinterpret_cast<uint8_t*>(scales + kInt8Columns);
    for (int64_t row = 0, at = block; row < weights.rows; ++row, at += weights.blocks) {
      scales[row] = weights.scales[at];
      if (weights.zero_points != nullptr) zero_points[row] = weights.zero_points[at];
    }
    float* const lines = reinterpret_cast<float*>(panel + block_bytes) - (words * kInt8Columns);
    transpose(reinterpret_cast<const float*>(weights.fields) + (block * words), weights.blocks * words, lines,
              kInt8Columns, weights.rows, words);
    for (int64_t i = 0; weights.bits < 8 && i < words * kInt8Columns; i += kLanes) {
      const Integers fields = hn::BitCast(kIntegers, load(lines + i));
      store(hn::BitCast(kFloats, weights.bits == 4 ? swap_bits<4>(swap_bits<8>(fields, 0xFF00), 0xF000F0)
                                                   : swap_bits<12>(swap_bits<6>(fields, 0xCC00CC), 0xF0F0)),
            lines + i);
    }
  }
}

// The vector at `position` of a row of `depth` elements that zeros follow.
HWY_INLINE Vector load_padded(const float* row, int64_t position, int64_t depth) {
  if (position + kLanes <= depth) [[likely]]
    return load(row + position);
  return position < depth ? load_partial(row + position, depth - position) : splat(0);
}

// Blocks are the outer loop, so that the rows hide the latency of each other's reductions.
inline HWY_FLATTEN void quantise_strip(const Int8Format& shared, const float* input, int64_t rows, std::byte* strip) {
  const Int8Format format = shared;
  const int64_t chunk_bytes = rows * (format.chunk + 8);
  const int64_t block_bytes = format.block / format.chunk * chunk_bytes;
  for (int64_t first = 0; first < format.depth; first += format.block, strip += block_bytes) {
    const int64_t end = first + format.block;
    for (int64_t row = 0; row < rows; ++row) {
      const float* x = input + (row * format.depth);
      // As integers, magnitudes keep their order and NaN comes last.
      Integers tops = hn::Zero(kIntegers);
      for (int64_t k = first; k < end; k += kLanes)
        tops = hn::Max(tops, hn::BitCast(kIntegers, hn::Abs(load_padded(x, k, format.depth))));
      const auto top = hwy::BitCastScalar<float>(hn::ReduceMax(kIntegers, tops));
      const float scale =
          top <= std::numeric_limits<float>::max() ? top / 127 : std::numeric_limits<float>::quiet_NaN();
      const Vector inverse = splat(top >= format.least_top ? 127 / top : 0);
      std::byte* chunk = strip;
      for (int64_t k = first; k < end; k += format.chunk, chunk += chunk_bytes) {
        auto* const elements = reinterpret_cast<uint8_t*>(chunk) + (8 * rows) + (row * kInt8Run);
        Integers totals = hn::Zero(kIntegers);
        for (int64_t i = 0; i < format.chunk; i += kLanes) {
          // Adding 1.5 * 2^23 rounds to an integer and leaves it in the low bits.
          const Vector magic = splat(0x1.8p23F);
          const Integers rounded = hn::BitCast(kIntegers, (load_padded(x, k + i, format.depth) * inverse) + magic) -
                                   hn::BitCast(kIntegers, magic);
          totals = totals + rounded;
          narrow(rounded, elements + ((i & -kInt8Run) * rows) + (i & (kInt8Run - 1)), Whole{});
        }
        reinterpret_cast<float*>(chunk)[row] = scale;
        reinterpret_cast<int32_t*>(chunk)[rows + row] = hn::GetLane(
            hn::ShiftLeftSame(hn::Neg(hn::SumOfLanes(kIntegers, totals)), static_cast<int>(format.bits) - 1));
      }
    }
  }
}

// Each way to add to each lane its four weights times four elements. If `kIsCentred`, the weights come as signed bytes,
// with 128 taken away. If `kSumsInShorts`, a lane holds two 16-bit sums.

// Multiplies bytes and adds them in pairs, which cannot saturate while one factor is at most 128.
template <int64_t kBits>
struct PairDot {
  static constexpr bool kIsCentred = kBits == 8;
  static constexpr bool kSumsInShorts = kBits < 8;

  static HWY_INLINE void add(Integers& sums, Integers weights, Integers elements) {
    const auto factors = hn::BitCast(kSignedBytes, elements);
    if constexpr (kIsCentred) {
      const auto signs = hn::BitCast(kSignedBytes, weights);
      const auto pairs = hn::SatWidenMulPairwiseAdd(kShorts, hn::BitCast(kBytes, hn::Abs(signs)),
                                                    hn::IfNegativeThenNegOrUndefIfZero(signs, factors));
      accumulate(sums, hn::WidenMulPairwiseAdd(kIntegers, pairs, hn::Set(kShorts, 1)));
    } else {
      const auto pairs = hn::SatWidenMulPairwiseAdd(kShorts, hn::BitCast(kBytes, weights), factors);
      // As assembly, for the reason that accumulate() gives.
#if HWY_TARGET <= HWY_AVX2
      asm volatile("vpaddw %1, %0, %0" : "+v"(sums.raw) : "v"(pairs.raw));
#elif HWY_ARCH_ARM_A64
      asm volatile("add %0.8h, %0.8h, %1.8h" : "+w"(sums.raw) : "w"(pairs.raw));
#else
      asm volatile("paddw %1, %0" : "+x"(sums.raw) : "x"(pairs.raw));
#endif
    }
  }
};

// The dot products of VNNI and of Arm, as assembly, so that they need no compiler target of their own.
template <int64_t kBits>
struct QuadDot {
  static constexpr bool kIsCentred = HWY_ARCH_ARM_A64 && kBits == 8;
  static constexpr bool kSumsInShorts = false;

  static HWY_INLINE void add([[maybe_unused]] Integers& sums, [[maybe_unused]] Integers weights,
                             [[maybe_unused]] Integers elements) {
#if HWY_TARGET <= HWY_AVX3
    asm volatile("vpdpbusd %2, %1, %0" : "+v"(sums.raw) : "v"(weights.raw), "v"(elements.raw));
#elif HWY_TARGET == HWY_AVX2
    asm volatile("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums.raw) : "x"(weights.raw), "x"(elements.raw));
#elif HWY_ARCH_ARM_A64
    asm volatile(".arch_extension dotprod\n\tsdot %0.4s, %1.16b, %2.16b"
                 : "+w"(sums.raw)
                 : "w"(weights.raw), "w"(elements.raw));
#endif
  }
};

// A 16-bit sum holds 16 products of 15 and 127, which is its half of 32 elements.
template <template <int64_t> class Dot>
int64_t chunk_of(int64_t bits, int64_t block) {
  if (!Dot<4>::kSumsInShorts || bits == 8) return block;
  return block % 32 == 0 ? 32 : kInt8Run;
}

// Adds kInt8Run elements of each row times as many weights of each column.
template <template <int64_t> class Dot, int64_t kBits, size_t RowCount>
HWY_INLINE void add_run(IntegerSums<RowCount, kInt8Vectors>& parts, const int8_t* lines, const uint8_t* elements) {
  constexpr int64_t kPlanes = 8 / kBits;
  for_each_sum<kInt8Run / 4, 1>([&](int64_t quad, int64_t /*v*/) {
    std::array<Integers, kInt8Vectors> weights;
    for_each_sum<1, kInt8Vectors>([&](int64_t /*r*/, int64_t v) {
      const Integers words = load_words(lines + (((quad / kPlanes * int64_t{kInt8Vectors}) + v) * kVectorBytes));
      if constexpr (kBits == 8) {
        weights[v] = Dot<kBits>::kIsCentred ? words ^ hn::BitCast(kIntegers, hn::Set(kBytes, 0x80)) : words;
      } else {
        const auto shift = static_cast<int>(quad % kPlanes * kBits);
        weights[v] = (shift == 0 ? words : hn::ShiftRightSame(words, shift)) &
                     hn::BitCast(kIntegers, hn::Set(kBytes, (1 << kBits) - 1));
      }
    });
    for_each_sum<RowCount, 1>([&](int64_t r, int64_t /*v*/) {
      const Integers four = splat_word(elements + (r * kInt8Run) + (4 * quad));
      for_each_sum<1, kInt8Vectors>([&](int64_t /*r*/, int64_t v) { Dot<kBits>::add(parts[r][v], weights[v], four); });
    });
  });
}

// Writes sums[RowCount, kInt8Columns]. Those of more than two rows stay in memory, since the registers are full.
template <template <int64_t> class Dot, int64_t kBits, size_t RowCount>
HWY_NOINLINE HWY_FLATTEN void multiply_int8_panel(const Int8Format& shared, const Int8Strip& strip,
                                                  const std::byte* panel, float* results) {
  using Method = Dot<kBits>;
  constexpr bool kInRegisters = RowCount <= 2;
  constexpr bool kStartsAtOffset = !Method::kIsCentred && !Method::kSumsInShorts;
  constexpr int64_t kRunBytes = kInt8Columns * kInt8Run * kBits / 8;
  constexpr uintptr_t kAhead = 4096;
  const auto fetch = [](const void* address, int64_t bytes) {
    for (int64_t i = 0; i < bytes; i += 64) prefetch(reinterpret_cast<uintptr_t>(address) + kAhead + i);
  };
  const auto each = [](const auto& body) HWY_ATTR { for_each_sum<RowCount, kInt8Vectors>(body); };
  const auto result = [=](int64_t r, int64_t v) { return results + (r * kInt8Columns) + (v * kLanes); };
  const Int8Format format = shared;
  const bool has_zero_points = strip.has_zero_points;
  const auto* input = reinterpret_cast<const uint8_t*>(strip.input);
  const auto* lines = reinterpret_cast<const int8_t*>(panel);
  Sums<RowCount, kInt8Vectors> sums;
  each([&](int64_t r, int64_t v) {
    sums[r][v] = splat(0);
    if (!kInRegisters) store(splat(0), result(r, v));
  });
  for (int64_t block = 0; block < format.blocks; ++block) {
    const auto* scales = reinterpret_cast<const float*>(lines);
    const auto* zero_points = reinterpret_cast<const uint8_t*>(scales + kInt8Columns);
    fetch(scales, kInt8Columns * 4);
    if (has_zero_points) fetch(zero_points, kInt8Columns);
    lines += kInt8Columns * interleaved_block_bytes(kBits, 0, has_zero_points);
    for (int64_t left = format.block; left > 0; left -= format.chunk) {
      const auto* row_scales = reinterpret_cast<const float*>(input);
      const auto offset = [offsets = input + (4 * RowCount)](int64_t r)
                              HWY_ATTR { return splat_word(offsets + (4 * r)); };
      input += 8 * RowCount;
      IntegerSums<RowCount, kInt8Vectors> parts;
      each([&](int64_t r, int64_t v) { parts[r][v] = kStartsAtOffset ? offset(r) : hn::Zero(kIntegers); });
      const uint8_t* const end = input + (format.chunk * int64_t{RowCount});
      do {
        fetch(lines, kRunBytes);
        add_run<Dot, kBits>(parts, lines, input);
        lines += kRunBytes;
        input += kInt8Run * RowCount;
      } while (input < end);
      const auto add_parts = [&](const auto& centred) HWY_ATTR {
        const std::array<Vector, kInt8Vectors> column_scales{load(scales), load(scales + kLanes)};
        each([&](int64_t r, int64_t v) {
          Integers total = parts[r][v];
          if (Method::kSumsInShorts) total = pair_products(total, hn::Set(kIntegers, 0x10001)) + offset(r);
          sums[r][v] = hn::MulAdd(centred(hn::ConvertTo(kFloats, total), r, v), column_scales[v] * splat(row_scales[r]),
                                  kInRegisters ? sums[r][v] : load(result(r, v)));
          if (!kInRegisters) store(sums[r][v], result(r, v));
        });
      };
      if (has_zero_points) {
        // The offset stands for a zero point of 2^(bits - 1), so a multiple of it makes up the difference.
        const auto excess = [=](int64_t v) HWY_ATTR {
          return hn::MulSub(hn::ConvertTo(kFloats, widen(zero_points + (v * kLanes), Whole{})),
                            splat(1.0F / (1 << (kBits - 1))), splat(1));
        };
        const std::array<Vector, kInt8Vectors> excesses{excess(0), excess(1)};
        add_parts([&](Vector total, int64_t r, int64_t v) {
          return hn::MulAdd(excesses[v], hn::ConvertTo(kFloats, offset(r)), total);
        });
      } else {
        add_parts([](Vector total, int64_t /*r*/, int64_t /*v*/) { return total; });
      }
    }
  }
  if (kInRegisters) each([&](int64_t r, int64_t v) { store(sums[r][v], result(r, v)); });
}

template <template <int64_t> class Dot, int64_t kBits, size_t RowCount = kInt8Rows>
HWY_INLINE auto int8_panel_kernel(int64_t rows) {
  if constexpr (RowCount > 1) {
    if (rows < int64_t{RowCount}) return int8_panel_kernel<Dot, kBits, RowCount / 2>(rows);
  }
  return &multiply_int8_panel<Dot, kBits, RowCount>;
}

inline HWY_NOINLINE HWY_FLATTEN void finish_int8_panel(const Int8Strip& shared, int64_t column, const float* sums) {
  const Int8Strip strip = shared;
  for (int64_t row = 0; row < strip.rows; ++row) {
    float* const output = strip.output + (row * strip.output_stride) + column;
    for_each_vector(std::min(strip.columns - column, kInt8Columns), [&](int64_t i, auto access) {
      const Vector gate = strip.is_gated ? access.read(output + i) : splat(1);
      Sums<1, 1> sum{{{load(sums + (row * kInt8Columns) + i)}}};
      finish_sums(sum, strip.finish, row, column + i, strip.output, strip.output_stride, access);
      if (strip.is_gated) access.write(sum[0][0] * gate, output + i);
    });
  }
}

template <template <int64_t> class Dot>
void multiply_int8(const Int8Format& format, const Int8Strip& strip) {
  const int64_t column_bytes =
      format.blocks * interleaved_block_bytes(format.bits, format.block, strip.has_zero_points);
  const auto kernel =
      with_bits(format.bits, [&]<int64_t kBits>() { return int8_panel_kernel<Dot, kBits>(strip.rows); });
  alignas(64) std::array<float, kInt8Rows * kInt8Columns> sums;
  for (int64_t column = 0; column < strip.columns; column += kInt8Columns) {
    for (int64_t row = 0; row < strip.rows; ++row) {
      const auto output = reinterpret_cast<uintptr_t>(strip.output + (row * strip.output_stride) + column);
      for (int64_t i = 0; i < kInt8Columns * 4; i += 64) prefetch(output + i);
    }
    kernel(format, strip, strip.panels + (column * column_bytes), sums.data());
    finish_int8_panel(strip, column, sums.data());
  }
  if (needs_pass(strip.finish.activation))
    activate(strip.finish.activation, strip.output, strip.rows, strip.output_stride, strip.columns);
}

}  // namespace keel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
