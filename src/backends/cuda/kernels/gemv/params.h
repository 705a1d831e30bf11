// What the host passes to the GEMV kernels, and to the other kernels that read packed weights.
//
// A GEMV kernel multiplies a few rows x[rows, k] by weights w[n, k], which it reads once and as the model stores them.
// A lane loads a piece of a row of w, and four lanes a step. A segment is a few steps of each row of a tile. A block
// takes some tiles, and its warps take equal runs of their segments, so all warps have work whatever n and k are.
#pragma once

#include <cstdint>

#include "backends/cuda/kernels/product/params.h"

// X(type, bits or 0 for dense weights, weights in a piece, whether it can read zero points)
#define KEEL_GEMV_MMA_FORMATS(X, type) \
  X(type, 0, 8, 0)                     \
  X(type, 8, 16, 0) X(type, 8, 16, 1) X(type, 4, 32, 0) X(type, 4, 32, 1) X(type, 4, 16, 1) X(type, 2, 16, 1)
#define KEEL_GEMV_FMA_FORMATS(X, type, dense_piece) \
  X(type, 0, dense_piece, 0) X(type, 8, 16, 1) X(type, 4, 16, 1) X(type, 2, 16, 1)

namespace keel::cuda::gemv {

using product::Divisor;

constexpr int kWarps = 8;
constexpr int kThreads = 32 * kWarps;
constexpr int kTileRows = 16;
constexpr int kVectorBytes = 16;
constexpr int kMostMatrices = 3;
constexpr int kLongestRow = 1 << 19;  // in weights; Params::block_multiplier divides exactly up to there
// The kernels take blocks of a multiple of this many weights, and are fastest with twice as many.
constexpr int kLeastBlock = 16;
// Of x, in one block.
constexpr int kMmaRows = 8;
constexpr int kFmaRows = 4;

// Memory is fastest with 256 bytes of a row at a time, but zero points leave no registers for that.
constexpr int segment_steps(bool reads_zero_points) { return reads_zero_points ? 2 : 4; }
// For the lone kernel, whose block has a multiprocessor to itself. It takes large dense matrices of 16 bits.
constexpr int kLoneSteps = 8;

// How a matrix is stored; see ir/packed_weights.h. Scales and zero points that are floats have the type of x.
struct Storage {
  int row_bytes = 0;
  int blocks = 0;          // in a row
  int zero_row_bytes = 0;  // 0 without zero points
  int zero_bits = 0;       // of an integer zero point; 0 for floats
};

struct Weights {
  const char* bytes = nullptr;
  const void* scales = nullptr;
  const char* zero_points = nullptr;
};

// y = activation(scale * x . w + bias + residual)
struct Matrix {
  Weights weights;
  const float* bias = nullptr;
  const void* residual = nullptr;
  void* y = nullptr;
  int n = 0;
  // Its blocks share the columns of y evenly, and the first few have one more.
  int first_block = INT32_MAX;
  int columns = 0;
  int longer_blocks = 0;
  float scale = 1;
  Activation activation;
};

// What is multiplied is the norm of x, rounded to x's type.
struct Norm {
  bool applies = false;
  bool centred = false;
  float epsilon = 0;
  float share = 0;  // 1 / (k * Params::group_rows)
  const float* scale = nullptr;
  const float* shift = nullptr;
};

// The grid is groups of rows by runs of tiles. Shared memory holds a chunk of k of x, then the norm's scale and shift
// for that chunk, then the warps' sums.
struct Params {
  const void* x = nullptr;
  int rows = 0;
  int k = 0;  // fills whole vectors
  Norm norm;
  Storage storage;
  Matrix matrices[kMostMatrices];  // NOLINT(modernize-avoid-c-arrays): device code indexes it
  // The one result is the first matrix's times the second's, which has no activation. Each has half of a tile's rows.
  bool gated = false;
  bool constant_operands = false;  // all but x and the residuals

  int pieces = 0;                 // in a row
  uint32_t block_multiplier = 0;  // 2^31 over the pieces in a block, rounded up
  // The lone kernel prefetches this many of a block's rows of each matrix while it normalises x: 0 or a power of two.
  Divisor prefetched{.value = 0};
  int group_rows = 0;
  int team_threads = 0;  // that stage one row of x
  int chunks = 0;
  Divisor segments;  // of a tile, in a chunk
  Divisor run;       // the segments of a warp, in a chunk
  int x_pitch = 0;   // in bytes, as the offsets are
  int scale_offset = 0, shift_offset = 0, sums_offset = 0;
};

// X(type, rows of x in a tile, blocks on a multiprocessor)
#define KEEL_UNPACK_WGMMA_TILES(X, type) X(type, 32, 2) X(type, 64, 2) X(type, 128, 2) X(type, 256, 1)

constexpr int kWgmmaColumns = 128;  // of y, in a tile
constexpr int kWgmmaDepth = 128;    // of a stage
constexpr int kWgmmaThreads = 256;
constexpr int kWgmmaMostStages = 6;
constexpr int kWgmmaBarrierBytes = 1024;
// Of one row of the weights in a stage. Rows of 2 bits bring the fields of two stages, so that they lie as 4 bits do.
constexpr int wgmma_field_bytes(int bits) { return bits == 8 ? kWgmmaDepth : kWgmmaDepth / 2; }
constexpr int wgmma_stage_bytes(int rows, int bits) {
  return (rows * kWgmmaDepth * 2) + (kWgmmaColumns * wgmma_field_bytes(bits));
}

// Of the product for many rows on Hopper. n is even, a block is a multiple of 32, and any zero points are integers.
struct WgmmaParams {
  product::TensorMap x, fields;
  Matrix matrix;
  Storage storage;
  int rows = 0;
  int steps = 0;  // through k
  int stages = 0;
  Divisor parts_per_block;  // of 32 weights each
};

// The tiled GEMM kernels that unpack on the way. X(type, rows of x in a tile, blocks on a multiprocessor)
#define KEEL_UNPACK_MMA_TILES(X, type) X(type, 32, 4) X(type, 64, 3) X(type, 128, 2)
#define KEEL_UNPACK_TURING_TILES(X, type) X(type, 32, 3) X(type, 64, 2)
#define KEEL_UNPACK_FMA_TILES(X, type) X(type, 64, 2)
#define KEEL_UNPACK_TF32_TILES(X, type) X(type, 32, 3) X(type, 64, 2)

constexpr int kUnpackColumns = 128;  // of y, in a tile
constexpr int kUnpackThreads = 128;
// On tensor cores, the sums of at most this many rows pass through shared memory at a time.
constexpr int kUnpackFinishedRows = 64;

// x is `a`, and there is no `b` and no window.
struct UnpackParams : product::TiledParams {
  Weights weights;
  Storage storage;
  int bits = 0;
  Divisor pieces_per_block;  // of kLeastBlock weights each
  bool constant_weights = false;
};

constexpr int kExpandThreads = 256;
constexpr int kExpandRun = 8;    // weights that a thread stores at once
constexpr int kExpandTurns = 4;  // runs of a thread

// y = some rows of the weights, each in whole runs.
struct ExpandParams {
  Weights weights;
  Storage storage;
  void* y = nullptr;
  int first_row = 0;
  int runs = 0;  // in all
  Divisor runs_per_row, runs_per_block;
};

}  // namespace keel::cuda::gemv
