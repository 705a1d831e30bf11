// What the host passes to the kernels of MatMul and Conv. Both are one problem: for each group,
// y[m, n] = epilogue(a[m, k] . b[n, k]), where a row of a is gathered from the taps of a window.
// The kernels walk k in blocks of kBlockBytes. Strides count elements.
#pragma once

#include <cstdint>

#include "base/residual_role.h"
#include "base/scalar_ops.h"

namespace keel::cuda::product {

constexpr int kBlockBytes = 128;

// Divides numbers below 2^31 with a multiplication and a shift.
struct Divisor {
  int value = 1;
  uint32_t multiplier = 1;
  uint32_t shift = 0;
};

// For value > 0.
constexpr Divisor make_divisor(int64_t value) {
  uint32_t shift = 0;
  while ((int64_t{1} << shift) < value) ++shift;
  const int64_t multiplier = ((((int64_t{1} << shift) - value) << 32) / value) + 1;
  return {static_cast<int>(value), static_cast<uint32_t>(multiplier), shift};
}

struct Axis {
  Divisor output, taps;
  int input = 1;
  int pad = 0;
  int stride = 1;
  int dilation = 1;
};

// Tiles are numbered by group, then row, then column.
struct TileGrid {
  Divisor rows, columns;
};

// x * factor + offset
struct Line {
  float factor = 1;
  float offset = 0;
};

// What a product of bytes stores.
enum class Stored : std::uint8_t { Bytes, Sums, Floats };

// Flipping these turns signed bytes into unsigned ones that are 128 greater, and back.
constexpr uint32_t kSignBits = 0x80808080;

// For products of bytes, whose weights are signed. The lines take and give bytes as unsigned:
//   v = first((sum + offsets[column]) * scales[column] + bias[column])
//   if it rounds: v = the nearest byte
//   if it rounds or has a residual: v = second(v) + residual_factor * residual
//   if it has an activation: v = last(activation(v))
struct Quantisation {
  const int* offsets = nullptr;
  const float* scales = nullptr;
  Line first, second, last;
  float residual_factor = 1;
  Stored stored = Stored::Bytes;
  bool rounds = false;
  bool float_residual = false;
  bool signed_input = false;
  bool signed_residual = false;
  bool signed_output = false;
};

// Of a residual whose pixels each stand for down x across of the output's.
struct Enlargement {
  Divisor width, down, across;  // the width is the output's
  int source_width = 0;         // 0 if the residual has the output's size
  int run = 0;                  // the rows of a chunk lie in one line of the image in runs of this many
};

// Each part of a row's sums covers this many columns.
constexpr int kRowSumColumns = 32;
// The rotated columns are a multiple of this, so that a warp's chunk is rotated whole or not at all.
constexpr int kRotatedMultiple = 64;

// The steps of a matrix's epilogue that differ from row to row; row_steps.cuh has them. Null leaves a step out.
struct RowSteps {
  const float* input_sums = nullptr;  // [input_parts, m, 2], of the rows of a
  float* sums = nullptr;              // [n / kRowSumColumns, m, 2], of the rows of y
  const float* angles = nullptr;      // [positions, pairs, 2]
  int input_parts = 0;
  float inverse_count = 0;
  float epsilon = 0;
  int rotated_columns = 0;
  Divisor positions, pairs;
  bool centred = false;
};

struct Output {
  void* y = nullptr;
  const void* residual = nullptr;
  const float* bias = nullptr;
  int64_t row_stride = 0;
  int64_t group_stride = 0;
  int bias_group_stride = 0;
  int m = 0;
  int n = 0;
  float scale = 1;
  Activation activation;
  Quantisation quantisation;
  Enlargement enlargement;
  ResidualRole role = ResidualRole::Addend;
  RowSteps rows;
};

// The 32-bit sums of each part of k, as [parts, groups, m, row_stride].
struct Partials {
  float* sums = nullptr;
  int64_t part_stride = 0;
  int row_stride = 0;  // n, rounded up to 4
};

struct TiledParams {
  const void* a = nullptr;
  const void* b = nullptr;
  int64_t a_group_stride = 0;
  int64_t a_pixel_stride = 0;
  int64_t b_group_stride = 0;
  int64_t b_row_stride = 0;
  Axis height, width;
  Divisor channels;
  int k = 0;
  int blocks_per_part = 0;  // blockIdx.y is the part
  TileGrid grid;
  Partials partials;  // written instead of the output if there are several parts
  Output output;
};

constexpr int kGatherRows = 8;
constexpr int kGatherColumns = 64;
constexpr int kGatherThreads = kGatherRows * kGatherColumns / 4;

// For the kernel that adds the parts up.
struct GatherParams {
  int parts = 0;
  TileGrid grid;
  Partials partials;
  Output output;
};

// A CUtensorMap.
struct alignas(64) TensorMap {
  uint64_t words[16];
};

// Which operand the two blocks of a cluster have in common. Each loads half of it for both.
enum class Sharing : std::uint8_t { None, Input, Weights };

// Hopper kernels begin their shared memory with this many bytes of barriers.
constexpr int kBarrierBytes = 1024;
constexpr int kMaxStages = 32;

constexpr int kPatchSide = 8;
constexpr int kMaxSlabs = 4;
constexpr int kMaxPatchTaps = 25;

// The input of a convolution in patches; ring.cuh describes it.
struct Slabs {
  Divisor stages;
  int width = 0;  // in pixels
  int bytes = 0;
  int spacing = 0;  // bytes, rounded up to the swizzle's period
  int taps = 0;
  int tap_offsets[kMaxPatchTaps] = {};  // in pixels
};

// In patches, the maps of a and y are [channels, width, height, batch, groups], and the axes step from patch to patch.
struct HopperParams {
  TensorMap a;         // [channels, m, groups], or with im2col [all channels, width, height, batch]
  TensorMap b;         // [channels, n, taps, groups]
  TensorMap y;         // [n, m, groups], as is the residual; both only for streaming kernels
  TensorMap residual;  // if it is enlarged, [n, repeats across, pixels] with a stride of 0 between the repeats
  Axis height, width;
  Divisor blocks_per_tap;
  int blocks = 0;
  int a_group_step = 0;  // how far a group moves the coordinate that selects it
  int b_group_step = 0;
  Divisor stages;
  Divisor parts;   // of k; one cluster computes a tile
  TileGrid grid;   // with sharing, of pairs of tiles
  int tiles = 0;   // in `grid`
  int slots = 0;   // how many 16-row chunks of results a warp can stage at once
  int warmed = 0;  // how many blocks of constant weights, past the stages, to bring into the L2 cache early
  Sharing sharing = Sharing::None;
  bool im2col = false;
  bool narrow = false;  // a block of k has only half of kBlockBytes; only for bytes
  bool constant_weights = false;
  bool keeps_weights = false;  // each stage always holds the same block of weights
  bool backward = false;       // takes the last tiles first
  Output output;
  Slabs slabs;
};

}  // namespace keel::cuda::product
