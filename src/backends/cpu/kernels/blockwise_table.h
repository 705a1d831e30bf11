// The kernels of one instruction set for weights that are quantised in blocks, under the rules of table.h.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "backends/cpu/kernels/table.h"

namespace keel::cpu {

// Rows of weights as ir/packed_weights.h describes them.
template <class ZeroPoint>
struct BlockwiseRows {
  const uint8_t* fields = nullptr;
  const float* scales = nullptr;
  const ZeroPoint* zero_points = nullptr;
  int64_t bits = 0, block = 0;
  int64_t blocks = 0;  // in a row
  int64_t rows = 0;
  bool is_float4 = false;

  [[nodiscard]] BlockwiseRows part(int64_t first, int64_t count) const {
    const int64_t skipped = first * blocks;
    return {fields + (skipped * block * bits / 8),
            scales + skipped,
            zero_points != nullptr ? zero_points + skipped : nullptr,
            bits,
            block,
            blocks,
            count,
            is_float4};
  }
};

// ---- In float32, from the weights as the model has them

using BlockwiseWeights = BlockwiseRows<float>;

constexpr int64_t kGemvRows = 4;

// Rows of the input, arranged for weights that are read a vector of 32-bit words at a time; each lane's word lies in
// one block. For each such step a row has a vector for each field of a word, with the elements that meet that field,
// and then a vector of their sums. A field is multiplied where it lies in its half of the word, so its elements are
// divided by 2 to the power of that place. Zeros fill the last step.
//
// A float4 field is first turned into a byte, in the place of the one that held it. That is twice its value plus 12, so
// its elements are halved as well.
struct GemvInput {
  const float* data = nullptr;
  int64_t rows = 0;
  int64_t stride = 0;
  const int32_t* first_blocks = nullptr;  // of each step
  const int32_t* lane_blocks = nullptr;   // of each word, counted from its step's first
};

// ---- With the input rounded to int8, from interleaved weights

// Interleaved weights are panels of BlockwiseTable::panel_columns columns, and zeros fill the last. For each block a
// panel holds the columns' scales, then their zero points as bytes if there are any, and then lines with a 32-bit word
// of fields from each column. Field i of a word lies in byte i % 4, so a shift and a mask give four in a row.
constexpr int64_t interleaved_block_bytes(int64_t bits, int64_t block, bool has_zero_points) {
  return int64_t{sizeof(float)} + (has_zero_points ? 1 : 0) + (block * bits / 8);
}

// How the input is cut along the summed axis. A chunk is as much of a block as is summed in integers.
struct Int8Format {
  int64_t bits = 0, block = 0, chunk = 0;
  int64_t depth = 0;
  int64_t blocks = 0;
  float least_top = 0;  // a block whose magnitudes are all below this is taken as zeros

  // Of one quantised row.
  [[nodiscard]] constexpr int64_t row_bytes() const { return blocks * (block / chunk) * (chunk + 8); }
};

// The sums of a longer block could overflow 32 bits.
constexpr int64_t kLongestInt8Block = 32768;

// A strip of quantised rows holds, for each chunk: each row's scale; each row's sum times -2^(bits - 1); and then the
// elements, as 16 from each row in turn. Its rows are a power of two, up to BlockwiseTable::strip_rows.
struct Int8Strip {
  int64_t rows = 0, columns = 0;
  const std::byte* input = nullptr;
  const std::byte* panels = nullptr;
  bool has_zero_points = false;
  float* output = nullptr;
  int64_t output_stride = 0;
  Finish finish;
  bool is_gated = false;  // the results, which have no activation, multiply what the output holds
};

struct BlockwiseTable {
  // A float32 panel of the reals that up to a panel's rows of weights stand for, from `first` on. That and `depth` are
  // multiples of 16, and `scratch` has room for a panel.
  void (*dequantise)(const BlockwiseWeights& weights, int64_t first, int64_t depth, float* panel, float* scratch);
  // output[i, row] = finish(input[i, :] . weights[row, :]) for up to kGemvRows input rows.
  void (*gemv)(const BlockwiseWeights& weights, const GemvInput& input, const Finish& finish, float* output,
               int64_t output_stride);

  int64_t panel_columns;
  int64_t strip_rows;
  int64_t products_per_cycle;  // roughly
  int64_t (*chunk_of)(int64_t bits, int64_t block);
  // Makes one panel.
  void (*interleave)(const BlockwiseRows<uint8_t>& weights, std::byte* panel);
  // Makes one strip from dense rows. A block that holds a NaN or an infinity gets a scale of NaN.
  void (*quantise)(const Int8Format& format, const float* input, int64_t rows, std::byte* strip);
  void (*multiply)(const Int8Format& format, const Int8Strip& strip);

  [[nodiscard]] int64_t next_strip_rows(int64_t left) const {
    return static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(std::min(left, strip_rows))));
  }
};

// Each may be called only if the build holds it and the processor has it.
const BlockwiseTable& baseline_blockwise();
const BlockwiseTable& avx2_blockwise();
const BlockwiseTable& avx_vnni_blockwise();
const BlockwiseTable& avx512_blockwise();
const BlockwiseTable& avx512_vnni_blockwise();
const BlockwiseTable& neon_dot_blockwise();

}  // namespace keel::cpu
