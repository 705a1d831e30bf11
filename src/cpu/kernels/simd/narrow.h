// Weights of 2, 4 or 8 bits, turned into floats in registers.
#pragma once

#include "cpu/kernels/simd/bytes.h"
#include "cpu/kernels/simd/finish.h"
#include "cpu/kernels/simd/pack.h"

HWY_BEFORE_NAMESPACE();
namespace keel::cpu::HWY_NAMESPACE {

struct FieldScaling {
  Vector factor, shift;
};

// Each lane takes its field where it lies in its byte, and the scale makes up for that place.
template <int64_t kBits>
class FieldReader {
 public:
  HWY_INLINE FieldReader() {
    const Integers bit = hn::Iota(kIntegers, 0) * hn::Set(kIntegers, kBits);
    const Integers place = kIsShort ? bit : bit & hn::Set(kIntegers, 7);
    byte_of_lane_ = hn::ShiftRight<3>(bit);
    mask_ = hn::ConvertTo(kIntegers, power_of_two(place) * splat((1 << kBits) - 1));
    weight_ = power_of_two(hn::Neg(place));
  }

  [[nodiscard]] HWY_INLINE FieldScaling scaling(const NarrowWeights& weights, int64_t block) const {
    const Vector scale = splat(weights.scales[block]);
    return {scale * weight_,
            scale * splat(weights.zero_points != nullptr ? weights.zero_points[block] : 1 << (kBits - 1))};
  }

  // kLanes weights from that position of all the fields.
  [[nodiscard]] HWY_INLINE Vector read(const uint8_t* fields, uint64_t position, const FieldScaling& scaling) const {
    return hn::MulSub(hn::ConvertTo(kFloats, spread(fields + (position / (8 / kBits)))), scaling.factor, scaling.shift);
  }

 private:
  static constexpr int64_t kReadBytes = kLanes * kBits / 8;
  static constexpr bool kIsShort = kReadBytes <= 2;  // each lane can hold them all

  [[nodiscard]] HWY_INLINE Integers spread(const uint8_t* from) const {
    if constexpr (kBits == 8) {
      return widen(from, Whole{});
    } else {
      std::conditional_t<kReadBytes == 8, uint64_t, uint32_t> word = 0;
      std::memcpy(&word, from, kReadBytes);
      const Integers copies = hn::BitCast(kIntegers, hn::Set(hn::Repartition<decltype(word), Floats>(), word));
      return (kIsShort ? copies : hn::TableLookupBytes(copies, byte_of_lane_)) & mask_;
    }
  }

  Integers byte_of_lane_, mask_;
  Vector weight_;
};

template <class Body>
HWY_INLINE void with_bits(int64_t bits, const Body& body) {
  if (bits == 2) return body.template operator()<2>();
  if (bits == 4) return body.template operator()<4>();
  body.template operator()<8>();
}

// The fields are transposed while they are still packed in words, which is several times less work.
inline HWY_FLATTEN void expand(const NarrowWeights& shared, int64_t first, int64_t depth, float* panel,
                               float* scratch) {
  const NarrowWeights weights = shared;
  const int64_t width = panel_width(weights.rows);
  const int64_t words = depth * weights.bits / 32;
  const int64_t first_block = first / weights.block;
  const int64_t blocks = ((first + depth - 1) / weights.block) - first_block + 1;
  float* const scales = scratch + (words * width);
  float* const zero_points = scales + (blocks * width);
  if (weights.rows < width) std::fill(scratch, zero_points + (blocks * width), 0.0F);
  transpose(reinterpret_cast<const float*>(weights.fields + (first * weights.bits / 8)),
            weights.blocks * weights.block * weights.bits / 32, scratch, width, weights.rows, words);
  transpose(weights.scales + first_block, weights.blocks, scales, width, weights.rows, blocks);
  if (weights.zero_points != nullptr)
    transpose(weights.zero_points + first_block, weights.blocks, zero_points, width, weights.rows, blocks);
  with_bits(weights.bits, [&]<int64_t kBits>() {
    constexpr int64_t kFields = 32 / kBits;
    for (int64_t block = 0, k = 0; block < blocks; ++block) {
      const int64_t end = std::min(((first_block + block + 1) * weights.block) - first, depth);
      for (int64_t i = 0; i < width; i += kLanes) {
        const Vector scale = load(scales + (block * width) + i);
        const Vector shift = scale * (weights.zero_points != nullptr ? load(zero_points + (block * width) + i)
                                                                     : splat(1 << (kBits - 1)));
        float* to = panel + (k * width) + i;
        for (int64_t word = k / kFields; word < end / kFields; ++word) {
          Integers fields = hn::BitCast(kIntegers, load(scratch + (word * width) + i));
#pragma GCC unroll 16
          for (int64_t field = 0; field < kFields; ++field, to += width, fields = hn::ShiftRight<kBits>(fields))
            store(hn::MulSub(hn::ConvertTo(kFloats, fields & hn::Set(kIntegers, (1 << kBits) - 1)), scale, shift), to);
        }
      }
      k = end;
    }
  });
}

// Several rows of weights at once share the loads of the input, and hide the latency of their sums.
template <int64_t kBits, size_t InputCount, size_t WeightCount>
HWY_INLINE void narrow_dots(const NarrowWeights& weights, int64_t row, const float* input, float* output,
                            int64_t stride) {
  const int64_t depth = weights.blocks * weights.block;
  const uint8_t* fields = weights.fields + (row * depth * kBits / 8);
  const int64_t row_bytes = depth * kBits / 8;
  const FieldReader<kBits> reader;
  std::array<FieldScaling, WeightCount> scalings;
  Sums<WeightCount, InputCount> sums;
  for_each_sum<WeightCount, InputCount>([&](int64_t w, int64_t i) { sums[w][i] = splat(0); });
  for (int64_t block = 0, k = 0; block < weights.blocks; ++block) {
    for_each_sum<WeightCount, 1>([&](int64_t w, int64_t /*input*/) {
      scalings[w] = reader.scaling(weights, ((row + w) * weights.blocks) + block);
    });
    for (const int64_t end = k + weights.block; k < end; k += kLanes) {
      for_each_sum<WeightCount, InputCount>([&](int64_t w, int64_t i) {
        sums[w][i] = hn::MulAdd(reader.read(fields + (w * row_bytes), k, scalings[w]), load(input + (i * depth) + k),
                                sums[w][i]);
      });
    }
  }
  for_each_sum<WeightCount, InputCount>(
      [&](int64_t w, int64_t i) { output[(i * stride) + row + w] = hn::ReduceSum(kFloats, sums[w][i]); });
}

template <int64_t kBits, size_t InputCount = kNarrowInputRows>
HWY_NOINLINE HWY_FLATTEN void narrow_rows(const NarrowWeights& shared, const float* input, int64_t input_rows,
                                          float* output, int64_t stride) {
  if constexpr (InputCount > 1) {
    if (input_rows < int64_t{InputCount})
      return narrow_rows<kBits, InputCount - 1>(shared, input, input_rows, output, stride);
  }
  constexpr size_t kTogether = HWY_TARGET <= HWY_AVX3 ? 4 : 2;
  const NarrowWeights weights = shared;
  int64_t row = 0;
  for (; row + int64_t{kTogether} <= weights.rows; row += kTogether)
    narrow_dots<kBits, InputCount, kTogether>(weights, row, input, output, stride);
  for (; row < weights.rows; ++row) narrow_dots<kBits, InputCount, 1>(weights, row, input, output, stride);
}

inline void narrow_multiply(const NarrowWeights& weights, const float* input, int64_t input_rows, const Finish& finish,
                            float* output, int64_t stride) {
  with_bits(weights.bits, [&]<int64_t kBits>() { narrow_rows<kBits>(weights, input, input_rows, output, stride); });
  for (int64_t row = 0; row < input_rows; ++row) {
    for_each_vector(weights.rows, [&](int64_t i, auto access) {
      Sums<1, 1> sum{{{access.read(output + (row * stride) + i)}}};
      finish_sums(sum, finish, row, i, output, stride, access);
    });
  }
  activate(finish.activation, output, input_rows, stride, weights.rows);
}

}  // namespace keel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
