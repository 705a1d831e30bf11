// Every product kernel, listed once for the files that compile them and for the host's table.
// Each list calls X(type, rows, columns, ...) with the tile's size. A kernel's name joins its family and those values.
#pragma once

#include <cstdint>

// X(type, rows, columns, threads down, threads across)
#define KEEL_FMA_SMALL_TILES(X, type) X(type, 128, 64, 16, 16) X(type, 32, 32, 16, 16)
#define KEEL_FMA_VARIANTS(X)    \
  X(F32, 128, 128, 16, 16)      \
  X(F32, 64, 128, 8, 16)        \
  X(F32, 128, 32, 16, 16)       \
  X(F32, 64, 64, 16, 16)        \
  KEEL_FMA_SMALL_TILES(X, F32)  \
  KEEL_FMA_SMALL_TILES(X, F16)  \
  KEEL_FMA_SMALL_TILES(X, BF16) \
  KEEL_FMA_SMALL_TILES(X, I8)

// X(type, rows, columns, warps down, warps across)
#define KEEL_MMA_TILES(X, type) \
  X(type, 128, 128, 2, 4)       \
  X(type, 128, 64, 2, 2)        \
  X(type, 128, 32, 4, 1)        \
  X(type, 64, 64, 2, 2)         \
  X(type, 32, 32, 2, 2)
#define KEEL_MMA_VARIANTS(X) KEEL_MMA_TILES(X, F16) KEEL_MMA_TILES(X, BF16) KEEL_MMA_TILES(X, F32)
#define KEEL_MMA_BYTE_VARIANTS(X) X(I8, 128, 128, 2, 4) X(I8, 128, 64, 2, 2) X(I8, 64, 64, 2, 2) X(I8, 32, 32, 2, 2)
#define KEEL_TRIPLE_VARIANTS(X) KEEL_MMA_TILES(X, F32) X(F32, 64, 128, 1, 4)
#define KEEL_TURING_VARIANTS(X) KEEL_MMA_TILES(X, F16) KEEL_MMA_BYTE_VARIANTS(X)

// X(type, rows, columns)
#define KEEL_SPLIT_TILES(X, type) \
  X(type, 64, 16)                 \
  X(type, 64, 32)                 \
  X(type, 64, 64)                 \
  X(type, 64, 128)                \
  X(type, 128, 64)                \
  X(type, 128, 128)
#define KEEL_SPLIT_VARIANTS(X) KEEL_SPLIT_TILES(X, F16) KEEL_SPLIT_TILES(X, BF16) X(F32, 64, 64) X(F32, 128, 128)
#define KEEL_SPLIT_BYTE_VARIANTS(X) X(I8, 64, 32) X(I8, 64, 64) X(I8, 128, 128)

// X(type, rows, columns, warpgroups on one tile, teams that take tiles in turn, columns that a warp stores at once)
#define KEEL_STREAM_TILES(X, type) \
  X(type, 64, 32, 1, 1, 32)        \
  X(type, 64, 64, 1, 1, 64)        \
  X(type, 64, 96, 1, 1, 32)        \
  X(type, 64, 128, 1, 1, 64)       \
  X(type, 128, 64, 2, 1, 32)       \
  X(type, 128, 96, 2, 1, 32)       \
  X(type, 128, 128, 2, 1, 64)      \
  X(type, 128, 192, 2, 1, 64)      \
  X(type, 128, 256, 2, 1, 64)      \
  X(type, 192, 128, 3, 1, 64)      \
  X(type, 192, 192, 3, 1, 64)      \
  X(type, 256, 128, 2, 1, 64)      \
  X(type, 128, 32, 1, 2, 32)       \
  X(type, 128, 64, 1, 2, 64)       \
  X(type, 256, 64, 1, 2, 64)       \
  X(type, 128, 128, 1, 2, 64)

// The same, for convolutions in patches.
#define KEEL_PATCH_TILES(X, type) \
  X(type, 64, 32, 1, 1, 32)       \
  X(type, 64, 64, 1, 1, 64)       \
  X(type, 128, 64, 2, 1, 32)      \
  X(type, 128, 128, 2, 1, 64)     \
  X(type, 128, 32, 1, 2, 32)      \
  X(type, 128, 64, 1, 2, 64)      \
  X(type, 256, 64, 1, 2, 64)      \
  X(type, 128, 128, 1, 2, 64)

// The same two lists for tf32 and for bytes.
#define KEEL_STREAM_TF32_VARIANTS(X) \
  X(F32, 64, 32, 1, 1, 32)           \
  X(F32, 64, 64, 1, 1, 32)           \
  X(F32, 128, 128, 2, 1, 32)         \
  X(F32, 128, 192, 2, 1, 32)         \
  X(F32, 128, 256, 2, 1, 32)         \
  X(F32, 128, 64, 1, 2, 32)          \
  X(F32, 128, 128, 1, 2, 32)
#define KEEL_PATCH_TF32_VARIANTS(X) X(F32, 128, 64, 1, 2, 32)

#define KEEL_STREAM_BYTE_VARIANTS(X) \
  X(I8, 64, 64, 1, 1, 64)            \
  X(I8, 64, 128, 1, 1, 128)          \
  X(I8, 128, 128, 2, 1, 128)         \
  X(I8, 192, 128, 3, 1, 128)         \
  X(I8, 128, 256, 2, 1, 128)         \
  X(I8, 128, 64, 1, 2, 64)           \
  X(I8, 256, 64, 1, 2, 64)           \
  X(I8, 128, 128, 1, 2, 128)
#define KEEL_PATCH_BYTE_VARIANTS(X) \
  X(I8, 64, 64, 1, 1, 64)           \
  X(I8, 128, 128, 2, 1, 128)        \
  X(I8, 128, 64, 1, 2, 64)          \
  X(I8, 256, 64, 1, 2, 64)          \
  X(I8, 128, 128, 1, 2, 128)

namespace keel::cuda::product {

constexpr int kAsyncStages = 3;
constexpr int kRegisterStages = 2;
constexpr int kMaxClusterParts = 8;

// With many accumulators the two loading warps come with a whole warpgroup, whose registers go to the others.
constexpr bool trades_registers(int tile_size, int warpgroups, int teams) {
  return warpgroups * teams > 1 && tile_size * teams > 128 * 128;
}

constexpr int stream_threads(int tile_size, int warpgroups, int teams) {
  return (128 * warpgroups * teams) + (trades_registers(tile_size, warpgroups, teams) ? 128 : 64);
}

// How many blocks the registers of one multiprocessor must hold.
constexpr int stream_residents(int tile_size, int teams) { return tile_size * teams <= 64 * 128 ? 2 : 1; }

// A small tile waits on the latency of its main loop, which therefore takes two blocks of k at a time. The ring must
// have room for two such steps.
constexpr int blocks_per_step(int rows, int columns) { return rows == 64 && columns <= 64 ? 2 : 1; }

// What a warp of a streaming kernel keeps in shared memory about its columns.
constexpr int table_bytes(int element_bytes, int columns) { return element_bytes == 1 ? 8 * columns : 0; }

constexpr int split_threads(int rows) { return (2 * rows) + 64; }

}  // namespace keel::cuda::product
