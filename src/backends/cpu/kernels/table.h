// The SIMD kernels of one instruction set, as a table of plain functions. They run on one thread, allocate nothing
// and touch no byte outside their operands. Strides count elements, except in tile.h.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>
#include <span>
#include <utility>

#include "backends/cpu/kernels/tile.h"
#include "base/checked.h"
#include "base/dtype.h"
#include "base/scalar_ops.h"

namespace keel::cpu {

// output = activation(scale * sum + bias[column] + addend[row, column]). The addend may be the output itself.
struct Finish {
  float scale = 1;
  const float* bias = nullptr;
  const float* addend = nullptr;
  int64_t addend_stride = 0;
  Activation activation;
};

// A matrix[columns, depth] with any strides. Its elements need not be aligned.
struct WeightView {
  const float* data = nullptr;
  int64_t column_stride = 0;
  int64_t depth_stride = 0;
};

// Packed weights are panels of KernelTable::panel_columns columns, each [depth][its columns]. The last panel is only
// as wide as its columns need, in whole vectors, and is padded with zeros.
struct Panels {
  const float* data = nullptr;
  int64_t depth = 0;
};

constexpr int kStripRows = 6;
// A strip of one row takes this many vectors of columns at once, from several panels.
constexpr int kRowVectors = 8;

// A strip of few rows waits on the latency of its sums, so the last two strips share their rows evenly.
constexpr int64_t next_strip_rows(int64_t left) {
  if (left <= kStripRows) return left;
  return left < int64_t{2} * kStripRows ? (left + 1) / 2 : kStripRows;
}

// A stretch of the summed axis that is contiguous in each row of a strip. Inputs are read where they lie.
struct Piece {
  std::array<const float*, kStripRows> rows;
  int64_t length;
};

// Up to kStripRows rows of a product, summed over the pieces in turn.
struct Strip {
  int64_t rows = 0;
  int64_t columns = 0;
  std::span<const Piece> pieces;
  // That many strips are made, each below the one before and from input that lies `input_step` further on.
  int64_t repeats = 1;
  int64_t input_step = 0;
  Panels weights;
  int64_t first_depth = 0;  // where in the panels the first piece begins
  float* output = nullptr;
  int64_t output_stride = 0;
  Finish finish;
  // While a panel is read, memory from `prefetch_distance` bytes after it is fetched, at `prefetch_step` bytes for
  // every four steps of depth.
  int64_t prefetch_distance = 0;
  int64_t prefetch_step = 0;
  // From a row of input to the one that takes its place in the next strip, which is fetched too.
  int64_t next_input_bytes = 0;
  bool are_weights_cached = false;  // they are few enough to stay in the caches from run to run
};

// operation::WindowAxis with its sizes known.
struct Window {
  int64_t input = 0, output = 0, pad = 0, taps = 0, stride = 0, dilation = 0;

  // The first of the taps that read inside the image at one output position, and their number.
  [[nodiscard]] std::pair<int64_t, int64_t> taps_inside(int64_t position) const {
    const int64_t start = (position * stride) - pad;
    // A division would cost as much as a short row.
    const auto taps_before = [&](int64_t place) {
      const int64_t distance = std::max<int64_t>(place - start, 0);
      return std::min(dilation > 1 ? ceil_div(distance, dilation) : distance, taps);
    };
    return {taps_before(0), taps_before(input) - taps_before(0)};
  }
  // The input positions under that many output positions.
  [[nodiscard]] int64_t reach(int64_t positions) const {
    return ((positions - 1) * stride) + ((taps - 1) * dilation) + 1;
  }
};

// Some output rows of a pool, over one or more planes of [down.input, across.input, channels].
struct PoolBand {
  const float* input = nullptr;
  int64_t planes = 0, plane_step = 0;
  Window down, across;
  int64_t channels = 0;
  bool takes_greatest = false;  // or else it sums
  int64_t first_row = 0, rows = 0;
  float* output = nullptr;
  // A padded row for each output row, and `across.stride + 1` vectors more. The padding holds the identity.
  float* scratch = nullptr;
  int64_t row_floats = 0;

  [[nodiscard]] float identity() const { return takes_greatest ? -std::numeric_limits<float>::infinity() : 0; }
};

struct WeightedRow {
  const float* elements;
  float weight;
};

// y[rows, columns] = a[rows, depth] times b[depth, columns].
struct PlainProduct {
  DType dtype = DType::F64;  // or an integer type of 32 or 64 bits
  const void* a = nullptr;
  const void* b = nullptr;
  void* y = nullptr;
  int64_t rows = 0, columns = 0, depth = 0;
  int64_t stride = 0;  // between the rows of b, and of y
};

// Pixels [first, end) of one output row of a depthwise convolution.
struct DepthwiseRow {
  const float* input = nullptr;    // the first row of the image that a tap reads
  const float* weights = nullptr;  // of that tap's row
  int64_t tap_rows = 0;            // that lie inside the image
  int64_t input_row_step = 0;
  // In three dimensions, the rows are repeated for each of the window's slices that lies inside the image.
  int64_t tap_slices = 1;
  int64_t input_slice_step = 0, weight_slice_step = 0;
  int64_t channels = 0;  // in a pixel of the input
  int64_t stride = 0;    // between taps of the weights, and between pixels of the output
  // Each output channel reads all the channels of its group, with a line of weights for each at every tap. The size of
  // a group divides the lanes.
  int64_t group = 1;
  Window window;
  int64_t first = 0, end = 0;
  float* output = nullptr;  // pixel 0, as for the addend
  Finish finish;
};

// Some output rows, at least kFilterRows, of one plane of a depthwise convolution whose strides and dilations are 1.
constexpr int64_t kFilterRows = 8;

struct FilterBand {
  const float* input = nullptr;  // the plane
  const float* weights = nullptr;
  Window down, across;
  int64_t first_row = 0, rows = 0;
  float* output = nullptr;  // the band's first row
  Finish finish;            // with one bias for all the columns, and no addend
  // The padded rows under the band, with room for each one's last vector to overhang. The padding holds zeros.
  float* scratch = nullptr;
  int64_t row_floats = 0;
};

// Winograd's F(4x4, 3x3): a tile of 4x4 outputs from 6x6 inputs, with one multiplication at each of 36 points.
constexpr int kTileOutputs = 4;
constexpr int kTileInputs = 6;
constexpr int kTilePoints = kTileInputs * kTileInputs;

// An array[kTilePoints, tiles, channels]. The channels are padded to whole vectors.
struct PointArray {
  float* data = nullptr;
  int64_t point_stride = 0;
  int64_t tile_stride = 0;
};

// At each point, sums[tiles, one panel] = input[tiles, depth] times the transformed weights.
struct WinogradProduct {
  int64_t tiles = 0;
  int64_t columns = 0;  // at most one panel
  int64_t depth = 0;
  PointArray input;
  const float* weights = nullptr;  // the lines of the panel for the first of nine taps
  int64_t tap_stride = 0;
  float* scratch = nullptr;  // for kTileInputs panels of that depth plus one
  PointArray sums;           // a panel wide
  bool accumulate = false;
  uintptr_t prefetch = 0;  // the address of as many weights again, which a later product needs
};

// The outputs of one tile that lie inside the image.
struct WinogradOutput {
  int64_t height = 0, width = 0, columns = 0;
  float* output = nullptr;
  int64_t row_pixels = 0;
  Finish finish;  // its addend_stride is the distance between pixels, in the output too
};

struct NormRows {
  int64_t columns = 0;
  const float* scale = nullptr;
  const float* shift = nullptr;
  float epsilon = 0;
  bool centred = true;
  int64_t rows = 1;  // dense
};

// y = finish((x - centres[column]) * factors[column]), on dense rows.
struct ColumnScales {
  int64_t rows = 0, columns = 0;
  const float* centres = nullptr;
  const float* factors = nullptr;
  Finish finish;
};

struct SoftmaxRows {
  int64_t rows = 0, columns = 0, stride = 0;
  bool zero_masked_rows = false;
};

struct KernelTable {
  int64_t lanes;  // floats in a vector
  int64_t panel_columns;

  void (*pack)(const WeightView& weights, int64_t columns, int64_t depth, float* panels);
  void (*multiply)(const Strip& strip);
  void (*multiply_plain)(const PlainProduct& product);
  void (*depthwise)(const DepthwiseRow& row);
  void (*filter_plane)(const FilterBand& band);
  void (*sum_weighted_rows)(std::span<const WeightedRow> rows, int64_t columns, float* y);
  void (*pool)(const PoolBand& band);
  // Returns whether some input may be huge or not finite.
  bool (*winograd_input)(const std::array<const float*, kTilePoints>& pixels, int64_t channels, PointArray tile);
  void (*winograd_multiply)(const WinogradProduct& product);
  void (*winograd_output)(PointArray sums, const WinogradOutput& tile);
  void (*norm)(const NormRows& rows, const float* x, float* y);
  // Sums each column's differences from the first row, and their squares.
  void (*column_moments)(const float* x, int64_t rows, int64_t columns, float* sums, float* squares);
  void (*scale_columns)(const ColumnScales& block, const float* x, float* y);
  // Applies attention's bias, as base/attention_rules.h says.
  void (*bias_scores)(const SoftmaxRows& rows, const float* bias, int64_t bias_stride, float* scores);
  // x may be y.
  void (*softmax)(const SoftmaxRows& rows, const float* x, float* y);
  void (*log_softmax)(const float* x, int64_t count, float* y);
  // to[column, row] = from[row, column], bit for bit.
  void (*transpose)(const float* from, int64_t from_stride, float* to, int64_t to_stride, int64_t rows,
                    int64_t columns);

  // For float32 operands; null where there is no SIMD form.
  TileFunction (*map)(MapOp op);
  TileFunction (*fold)(ReduceOp op);
  // Folds each row's least element into the output, and its greatest into the second input. Both are uniform.
  TileFunction fold_extremes;
  // Writes clip(round(x / scale) + zero_point) as uint8 or as int8. The last two inputs are uniform.
  TileFunction quantise_unsigned, quantise_signed;

  // Does arithmetic at the peak rate and returns the number of floating-point operations.
  double (*probe_arithmetic)(int64_t rounds);
  float (*sum)(const float* x, int64_t count);
  // NaN if any element is.
  float (*greatest_magnitude)(const float* x, int64_t count);
};

// Each may be called only if the build holds it and the processor has it.
const KernelTable& baseline_kernels();
const KernelTable& avx2_kernels();
const KernelTable& avx512_kernels();

}  // namespace keel::cpu
