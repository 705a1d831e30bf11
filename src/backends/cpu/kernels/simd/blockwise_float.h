// Weights of 2, 4 or 8 bits, turned into floats in registers.
#pragma once

#include "backends/cpu/kernels/blockwise_table.h"
#include "backends/cpu/kernels/simd/bytes.h"
#include "backends/cpu/kernels/simd/finish.h"
#include "backends/cpu/kernels/simd/pack.h"

HWY_BEFORE_NAMESPACE();
namespace keel::cpu::HWY_NAMESPACE {

template <class Body>
HWY_INLINE auto with_bits(int64_t bits, const Body& body) {
  if (bits == 2) return body.template operator()<2>();
  if (bits == 4) return body.template operator()<4>();
  return body.template operator()<8>();
}

constexpr float kFloat4Offset = 6;

// Each byte of the result is twice the sum of kFloat4Offset and the float4e2m1 in the lower half of that byte.
HWY_INLINE Integers float4_bytes(Integers words) {
  const auto table = hn::Dup128VecFromValues(kBytes, 12, 13, 14, 15, 16, 18, 20, 24, 12, 11, 10, 9, 8, 6, 4, 0);
  return hn::BitCast(kIntegers, hn::TableLookupBytes(table, hn::BitCast(kBytes, words) & hn::Set(kBytes, 15)));
}

// The fields are transposed while they are still packed in words, which is several times less work.
inline HWY_FLATTEN void dequantise(const BlockwiseWeights& shared, int64_t first, int64_t depth, float* panel,
                                   float* scratch) {
  const BlockwiseWeights weights = shared;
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
  const auto expand = [&]<int64_t kBits, bool kIsFloat4 = false>() {
    constexpr int64_t kFields = 32 / kBits;
    for (int64_t block = 0, k = 0; block < blocks; ++block) {
      const int64_t end = std::min(((first_block + block + 1) * weights.block) - first, depth);
      for (int64_t i = 0; i < width; i += kLanes) {
        const Vector scale = load(scales + (block * width) + i) * splat(kIsFloat4 ? 0.5F : 1);
        const Vector shift =
            scale * (weights.zero_points != nullptr ? load(zero_points + (block * width) + i)
                                                    : splat(kIsFloat4 ? 2 * kFloat4Offset : 1 << (kBits - 1)));
        float* to = panel + (k * width) + i;
        for (int64_t word = k / kFields; word < end / kFields; ++word) {
          Integers fields = hn::BitCast(kIntegers, load(scratch + (word * width) + i));
#pragma GCC unroll 16
          for (int64_t field = 0; field < kFields; ++field, to += width, fields = hn::ShiftRight<kBits>(fields)) {
            const Integers code = kIsFloat4 ? float4_bytes(fields) & hn::Set(kIntegers, 255)
                                            : fields & hn::Set(kIntegers, (1 << kBits) - 1);
            store(hn::MulSub(hn::ConvertTo(kFloats, code), scale, shift), to);
          }
        }
      }
      k = end;
    }
  };
  weights.is_float4 ? expand.template operator()<4, true>() : with_bits(weights.bits, expand);
}

HWY_INLINE Integers read_words(const uint8_t* from, Whole /*access*/) {
  return hn::BitCast(kIntegers, hn::LoadU(kBytes, from));
}

inline HWY_NOINLINE Integers read_words(const uint8_t* from, Partial access) {
  return hn::BitCast(kIntegers, hn::LoadN(kBytes, from, 4 * access.count));
}

// Adds one step of GemvInput times one row of weights. The products are summed first, and scaled once.
template <int64_t kBits, bool kIsFloat4, size_t InputCount, class WordAccess, class BlockAccess>
HWY_INLINE void add_step(Sums<InputCount, 1>& sums, const BlockwiseWeights& row, const GemvInput& input, int64_t step,
                         WordAccess of_words, BlockAccess of_blocks) {
  constexpr int64_t kInHalf = 16 / kBits;
  // A lone row has two chains, to hide their latency.
  constexpr size_t kChains = InputCount <= 2 ? 2 : 1;
  const float* x = input.data + (step * ((2 * kInHalf) + 1) * kLanes);
  const auto blocks = hn::IndicesFromVec(kFloats, hn::LoadU(kIntegers, input.lane_blocks + (step * kLanes)));
  const auto of_lanes = [&](const float* by_block) {
    return hn::TableLookupLanes(of_blocks.read(by_block + input.first_blocks[step]), blocks);
  };
  const Vector zero_points =
      row.zero_points != nullptr ? of_lanes(row.zero_points) : splat(kIsFloat4 ? kFloat4Offset : 1 << (kBits - 1));
  const Integers words = read_words(row.fields + (step * kVectorBytes), of_words);
  Sums<InputCount, kChains> parts;
  for_each_sum<2, kInHalf>([&](int64_t half, int64_t field) {
    const Integers mask =
        hn::Set(kIntegers, kIsFloat4 ? 255 << (field / 2 * 8) : ((1 << kBits) - 1) << (field * kBits));
    const Integers fields = kIsFloat4 ? float4_bytes(field % 2 == 0 ? words : hn::ShiftRight<4>(words)) : words;
    const Vector weights = hn::ConvertTo(kFloats, (half == 0 ? fields : hn::ShiftRight<16>(fields)) & mask);
    for_each_sum<InputCount, 1>([&](int64_t i, int64_t /*v*/) {
      const Vector elements = load(x + (i * input.stride) + (((half * kInHalf) + field) * kLanes));
      Vector& part = parts[i][half % kChains];
      part = field == 0 && half < int64_t{kChains} ? weights * elements : hn::MulAdd(weights, elements, part);
    });
  });
  const Vector scales = of_lanes(row.scales);
  for_each_sum<InputCount, 1>([&](int64_t i, int64_t v) {
    const Vector products = kChains == 2 ? parts[i].front() + parts[i].back() : parts[i].front();
    const Vector totals = load(x + (i * input.stride) + (2 * kInHalf * kLanes));
    sums[i][v] = hn::MulAdd(hn::NegMulAdd(zero_points, totals, products), scales, sums[i][v]);
  });
}

template <int64_t kBits, bool kIsFloat4 = false, size_t InputCount = kGemvRows>
HWY_NOINLINE HWY_FLATTEN void gemv_rows(const BlockwiseWeights& shared, const GemvInput& shared_input, float* output,
                                        int64_t stride) {
  if constexpr (InputCount > 1) {
    if (shared_input.rows < int64_t{InputCount})
      return gemv_rows<kBits, kIsFloat4, InputCount - 1>(shared, shared_input, output, stride);
  }
  constexpr uintptr_t kAhead = 2048;
  const GemvInput input = shared_input;
  BlockwiseWeights row = shared;
  const int64_t words = row.blocks * row.block * kBits / 32;
  for (; row.rows > 0; --row.rows, ++output) {
    Sums<InputCount, 1> sums;
    for_each_sum<InputCount, 1>([&](int64_t i, int64_t v) { sums[i][v] = splat(0); });
    // A vector of scales may run on into the next row, but not past the last.
    const int64_t blocks_left = row.rows * row.blocks;
    int64_t step = 0;
    for (; (step + 1) * kLanes <= words && input.first_blocks[step] + kLanes <= blocks_left; ++step) {
      __builtin_prefetch(
          reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(row.fields) + (step * kVectorBytes) + kAhead));
      add_step<kBits, kIsFloat4>(sums, row, input, step, Whole{}, Whole{});
    }
    for (; step * kLanes < words; ++step) {
      add_step<kBits, kIsFloat4>(sums, row, input, step, Partial{std::min(words - (step * kLanes), kLanes)},
                                 Partial{std::min(blocks_left - input.first_blocks[step], kLanes)});
    }
    for_each_sum<InputCount, 1>([&](int64_t i, int64_t v) { output[i * stride] = hn::ReduceSum(kFloats, sums[i][v]); });
    row.fields += 4 * words;
    row.scales += row.blocks;
    if (row.zero_points != nullptr) row.zero_points += row.blocks;
  }
}

inline void blockwise_gemv(const BlockwiseWeights& weights, const GemvInput& input, const Finish& finish, float* output,
                           int64_t stride) {
  if (weights.is_float4) {
    gemv_rows<4, true>(weights, input, output, stride);
  } else {
    with_bits(weights.bits, [&]<int64_t kBits>() { gemv_rows<kBits>(weights, input, output, stride); });
  }
  for (int64_t row = 0; row < input.rows; ++row) {
    for_each_vector(weights.rows, [&](int64_t i, auto access) {
      Sums<1, 1> sum{{{access.read(output + (row * stride) + i)}}};
      finish_sums(sum, finish, row, i, output, stride, access);
    });
  }
  activate(finish.activation, output, input.rows, stride, weights.rows);
}

}  // namespace keel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
