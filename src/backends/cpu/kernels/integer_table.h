// The kernels for quantised values of one instruction set, under the rules of table.h. Sums are exact on all of them.
#pragma once

#include <array>
#include <cstdint>

#include "backends/cpu/kernels/table.h"
#include "base/quantisation.h"

namespace keel::cpu {

// Packed weights are panels of IntegerTable::panel_columns columns, each [depth / 4][its columns][4]. The last panel is
// only as wide as its columns need, in whole vectors. The depth is a multiple of IntegerTable::depth_multiple, and
// zeros fill what is left over.
struct IntegerStrip {
  int64_t rows = 0, columns = 0, depth = 0;
  const uint8_t* input = nullptr;
  int64_t input_stride = 0;
  const int8_t* weights = nullptr;
  int32_t* sums = nullptr;  // with room for IntegerTable::strip_rows rows of whole vectors
  int64_t sums_stride = 0;
  // Memory from this address on is fetched, at `prefetch_step` bytes for each line of a panel.
  uintptr_t prefetch = 0;
  int64_t prefetch_step = 0;
  // The rest is for the tables that have `mark_weights` or `splits_input`.
  const uint64_t* weight_marks = nullptr;  // mark_words(depth) for each panel
  uint64_t* input_marks = nullptr;         // room for as many
  uint8_t* split_input = nullptr;          // room for split_bytes(depth) in each row
};

// A bit for each line of a panel.
constexpr int64_t mark_words(int64_t depth) { return ((depth / 4) + 63) / 64; }

// Each byte widened; an odd number of cache lines keeps rows out of each other's sets.
constexpr int64_t split_bytes(int64_t depth) { return (((depth + 63) / 64 * 2) + 1) * 64; }

// Images of [height, width, pixel_stride] bytes, of which `channels` are read.
struct ByteImages {
  const uint8_t* data = nullptr;
  const uint8_t* end = nullptr;  // of the tensor
  std::array<Window, 2> window;
  int64_t channels = 0;
  int64_t pixel_stride = 0;
  uint8_t padding = 0;
  bool is_signed = false;
};

// With room for a vector's overrun, in an odd number of cache lines.
constexpr int64_t gathered_bytes(int64_t depth) { return ((((depth + 63) / 64) + 1) | 1) * 64; }

// The windows of some output pixels as the rows of a strip, made unsigned by adding 128 if need be.
struct GatheredRows {
  int64_t first_pixel = 0, rows = 0;
  uint8_t* data = nullptr;
  int64_t stride = 0;         // at least gathered_bytes(depth)
  int32_t* totals = nullptr;  // if set, receives the sum of each row's original values
};

// The epilogue of operation::IntegerProduct for some rows of sums, which it may overwrite.
struct IntegerFinish {
  int64_t rows = 0, columns = 0;
  int32_t* sums = nullptr;
  int64_t sums_stride = 0;
  const int32_t* offsets = nullptr;
  const float* scales = nullptr;
  const float* bias = nullptr;
  const void* residual = nullptr;
  void* output = nullptr;
  int64_t stride = 0;  // of the last two
  Requantisation grids;
  Activation activation;
};

// Some pixels of the images as floats, less the padding value. Finite values fill the rest of each.
struct WidenedPixels {
  int64_t first = 0, count = 0;
  float* data = nullptr;
  int64_t stride = 0;  // in whole vectors
};

// The 4x4 pixels under 2x2 outputs, whose channels fill whole vectors of 16-bit values, and where their 16 points go.
struct ByteTile {
  std::array<const uint8_t*, 16> pixels;
  int64_t channels = 0;
  bool is_signed = false;
  int16_t* points = nullptr;
  int64_t point_stride = 0;
};

// From a row of tiles, points[16, tiles, one panel] at four times their value, to sums[2, width, one panel].
struct SumTiles {
  const int32_t* points = nullptr;
  int64_t point_stride = 0;
  int64_t tiles = 0, columns = 0;
  int32_t* sums = nullptr;
  int64_t width = 0;
};

struct IntegerTable {
  int64_t panel_columns;
  int64_t strip_rows;
  int64_t depth_multiple;
  int64_t products_per_cycle;  // roughly
  bool reads_in_place;         // whether a strip's input may be any unsigned rows, not only gathered ones
  bool splits_input;

  void (*pack)(const int8_t* weights, int64_t columns, int64_t depth, int64_t padded_depth, int8_t* panels);
  // Null if the products need no marks. `depth` is the padded one.
  void (*mark_weights)(const int8_t* panels, int64_t columns, int64_t depth, uint64_t* marks);
  void (*gather)(const ByteImages& images, const GatheredRows& rows);
  void (*multiply)(const IntegerStrip& strip);
  void (*widen)(const ByteImages& images, const WidenedPixels& pixels);
  // sums[row, column] -= totals[row] * zero_points[column]
  void (*centre)(const IntegerFinish& sums, const int32_t* totals, const int8_t* zero_points);
  void (*finish)(const IntegerFinish& finish);

  // For Winograd's method. The product is null where that does not pay; each two bytes of its operands are one value.
  void (*transform_bytes)(const ByteTile& tile);
  void (*multiply_shorts)(const IntegerStrip& strip);
  void (*transform_sums)(const SumTiles& tiles);
};

// Each may be called only if the build holds it and the processor has it.
const IntegerTable& baseline_integers();
const IntegerTable& avx2_integers();
const IntegerTable& avx_vnni_integers();
const IntegerTable& avx512_integers();
const IntegerTable& avx512_vnni_integers();
const IntegerTable& amx_integers();
const IntegerTable& neon_dot_integers();

}  // namespace keel::cpu
