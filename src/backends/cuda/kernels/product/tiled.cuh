// The product kernel of the fma and mma tiers: one block computes one part of k for one tile. A Math class holds the
// accumulators and multiplies the blocks that this file stages in shared memory.
#pragma once

#include "backends/cuda/kernels/product/epilogue.cuh"
#include "backends/cuda/kernels/product/variants.h"

namespace keel::cuda::product {

// Moves a thread's kCount 16-byte pieces to shared memory through registers, for GPUs without cp.async.
template <int kCount>
struct RegisterCopy {
  static constexpr int kStages = kRegisterStages;
  uint4 pieces[kCount];

  KEEL_DEVICE void start(int index, const void* from, bool valid, char* /*to*/) {
    pieces[index] = valid ? *static_cast<const uint4*>(from) : uint4{};
  }
  KEEL_DEVICE void land(int index, char* to) const { *reinterpret_cast<uint4*>(to) = pieces[index]; }
  KEEL_DEVICE static void commit() {}
  KEEL_DEVICE static void wait() {}
};

// Gathers the blocks of a and b. Rows outside the problem, taps outside the image and the end of k read as zero.
template <class T, int kRows, int kColumns, int kThreads, template <int> class Copy>
class BlockLoader {
  static constexpr int kStep = kThreads / 8;
  static constexpr int kInputPieces = kRows / kStep;
  static constexpr int kPieces = (kRows + kColumns) / kStep;

 public:
  using Mover = Copy<kPieces>;
  static constexpr int kDepth = kBlockBytes / sizeof(T);
  static constexpr int kInputBytes = kRows * kBlockBytes;
  static constexpr int kStageBytes = (kRows + kColumns) * kBlockBytes;

  KEEL_DEVICE BlockLoader(const TiledParams& params, const Tile& tile, int first_block)
      : params_(params), k_(first_block * kDepth + threadIdx.x % 8 * (kDepth / 8)) {
    const int row = threadIdx.x / 8;
#pragma unroll
    for (int i = 0; i < kInputPieces; ++i) {
      const int output_row = tile.row + row + i * kStep;
      const Corner corner = window_corner(output_row, params.height, params.width);
      const int64_t pixel = (int64_t{corner.image} * params.height.input + corner.y) * params.width.input + corner.x;
      input_[i] = static_cast<const T*>(params.a) + tile.group * params.a_group_stride + pixel * params.a_pixel_stride;
      y_[i] = output_row < params.output.m ? corner.y : params.height.input;
      x_[i] = corner.x;
    }
    weights_ = static_cast<const T*>(params.b) + tile.group * params.b_group_stride +
               (tile.column + row) * params.b_row_stride;
    columns_left_ = params.output.n - tile.column - row;
  }

  // Starts to copy the next block.
  KEEL_DEVICE void start(char* stage) {
    const auto [tap, channel] = divide(k_, params_.channels);
    const auto [tap_y, tap_x] = divide(tap, params_.width.taps);
    const int dy = tap_y * params_.height.dilation;
    const int dx = tap_x * params_.width.dilation;
    const int64_t offset = (int64_t{dy} * params_.width.input + dx) * params_.a_pixel_stride + channel;
    const bool inside = k_ < params_.k;
#pragma unroll
    for (int i = 0; i < kInputPieces; ++i) {
      const bool valid = inside && static_cast<uint32_t>(y_[i] + dy) < static_cast<uint32_t>(params_.height.input) &&
                         static_cast<uint32_t>(x_[i] + dx) < static_cast<uint32_t>(params_.width.input);
      mover_.start(i, input_[i] + offset, valid, place(stage, i));
    }
#pragma unroll
    for (int i = kInputPieces; i < kPieces; ++i) {
      const int row = (i - kInputPieces) * kStep;
      mover_.start(i, weights_ + row * params_.b_row_stride + k_, inside && row < columns_left_, place(stage, i));
    }
    k_ += kDepth;
  }

  KEEL_DEVICE void land(char* stage) const {
#pragma unroll
    for (int i = 0; i < kPieces; ++i) mover_.land(i, place(stage, i));
  }

 private:
  KEEL_DEVICE static char* place(char* stage, int piece) {
    return stage + swizzled(threadIdx.x / 8, threadIdx.x % 8) + piece * kStep * kBlockBytes;
  }

  const TiledParams& params_;
  int k_;
  const T* input_[kInputPieces];
  int y_[kInputPieces];
  int x_[kInputPieces];
  const T* weights_;
  int columns_left_;
  Mover mover_;
};

KEEL_DEVICE float4* partial_quad(const Partials& partials, int m, int part, const Tile& tile, int row, int column) {
  const int64_t line = int64_t{tile.group} * m + tile.row + row;
  return reinterpret_cast<float4*>(partials.sums + part * partials.part_stride + line * partials.row_stride +
                                   tile.column + column);
}

// Passes this block's part of k through `math`.
template <class Loader, class Params, class Math>
KEEL_DEVICE void multiply_part(const Params& params, const Tile& tile, char* shared, Math& math) {
  using Mover = typename Loader::Mover;
  constexpr int kStages = Mover::kStages;
  const auto stage = [shared](int index) { return shared + index * Loader::kStageBytes; };
  const int first = blockIdx.y * params.blocks_per_part;
  const int blocks = min(params.blocks_per_part, (params.k + Loader::kDepth - 1) / Loader::kDepth - first);
  Loader loader(params, tile, first);
  begin_kernel();

#pragma unroll 1
  for (int block = 0; block < kStages - 1; ++block) {
    if (block < blocks) {
      loader.start(stage(block));
      loader.land(stage(block));
    }
    Mover::commit();
  }
#pragma unroll 1
  for (int block = 0, current = 0, spare = kStages - 1; block < blocks; ++block) {
    Mover::wait();
    __syncthreads();
    const bool more = block + kStages - 1 < blocks;
    if (more) loader.start(stage(spare));
    Mover::commit();
    math.multiply(stage(current), stage(current) + Loader::kInputBytes, params.output);
    if (more) loader.land(stage(spare));
    spare = current;
    current = current + 1 == kStages ? 0 : current + 1;
  }
}

// Writes a tile's results, or its partial sums. `store` puts the sums into a SumTile.
template <class T, int kRows, int kColumns, int kThreads, class Store>
KEEL_DEVICE void finish_tile(const TiledParams& params, const Tile& tile, char* shared, const Store& store) {
  const Output& output = params.output;
  const bool is_partial = gridDim.y > 1;
  TileEpilogue<T, kRows, kColumns, kThreads> epilogue(output, tile, 0, is_partial ? 0 : kRows);
  const SumTile<kColumns> sums{shared};
  __syncthreads();
  store(sums);
  __syncthreads();
  epilogue.finish([&](int row, int column) { return sums.quad(row, column); });
  if (!is_partial) return;
  for (int i = threadIdx.x * 4; i < min(kRows, output.m - tile.row) * kColumns; i += kThreads * 4) {
    const int row = i / kColumns;
    const int column = i % kColumns;
    if (tile.column + column >= output.n) break;
    *partial_quad(params.partials, output.m, blockIdx.y, tile, row, column) = sums.quad(row, column);
  }
}

template <class T, int kRows, int kColumns, class Math, template <int> class Copy,
          class Loader = BlockLoader<T, kRows, kColumns, Math::kThreads, Copy>, class Params>
KEEL_DEVICE void tiled_product(const Params& params) {
  extern __shared__ __align__(128) char shared[];
  const Tile tile = locate(blockIdx.x, params.grid, kRows, kColumns);
  Math math;
  do {
    multiply_part<Loader>(params, tile, shared, math);
  } while (math.must_repeat());
  finish_tile<T, kRows, kColumns, Math::kThreads>(params, tile, shared, [&](const auto& sums) { math.store(sums); });
}

// Adds up the parts, always in the same order, and applies the epilogue.
template <class T>
KEEL_DEVICE void gather_parts(const GatherParams& params) {
  const Tile tile = locate(blockIdx.x, params.grid, kGatherRows, kGatherColumns);
  begin_kernel();
  TileEpilogue<T, kGatherRows, kGatherColumns, kGatherThreads> epilogue(params.output, tile, 0, kGatherRows);
  epilogue.finish([&](int row, int column) {
    float4 sum = {};
#pragma unroll 4
    for (int part = 0; part < params.parts; ++part) {
      add_sums<T>(sum, *partial_quad(params.partials, params.output.m, part, tile, row, column));
    }
    return sum;
  });
}

}  // namespace keel::cuda::product
