// The loop interpreter's tile functions and memory accesses of one instruction set, but for the float32 functions that
// KernelTable has.
#pragma once

#include <array>
#include <cstdint>

#include "backends/cpu/kernels/tile.h"
#include "base/dtype.h"

namespace keel::cpu {

constexpr int64_t register_bytes(DType type) { return type == DType::Bool ? sizeof(Flag) : size_of(type); }

// A row of true flags, as long as a tile's can be. Guards that point at it need not be read.
constexpr int64_t kMostTrueFlags = 2048;
inline constexpr auto kTrueFlags = [] {
  std::array<Flag, kMostTrueFlags> flags{};
  flags.fill(1);
  return flags;
}();

// A gather as permutations: each vector of the result takes its lanes from two vectors of memory, its windows.
struct Shuffles {
  std::array<int64_t, 2>* windows;  // the offsets of each vector's two
  int32_t* picks;                   // each lane's place in them, or -1 for a zero; in whole vectors
};

// Between `count` contiguous registers and memory, where the elements are `stride` apart.
struct Mover {
  void (*load)(const void* memory, int64_t stride, void* registers, int64_t count);
  // Element i is memory[offsets[i]], or 0 where there are guards and its guard is false.
  void (*gather)(const void* memory, const int64_t* offsets, const Flag* guards, void* registers, int64_t count);
  void (*store)(const void* registers, bool uniform, void* memory, int64_t stride, int64_t count);
  // For a gather that many rows repeat. Null for the types that have none; planning fails if the offsets are scattered.
  bool (*plan_shuffles)(const int64_t* offsets, const Flag* guards, int64_t count, const Shuffles& shuffles) = nullptr;
  void (*shuffle)(const void* memory, Shuffles shuffles, void* registers, int64_t count) = nullptr;
  // registers[row][i] = memory[i * stride + row]. Only bytes have it, since words go through KernelTable::transpose.
  void (*load_transposed)(const void* memory, int64_t stride, Rows registers, int64_t rows, int64_t count) = nullptr;
};

// Makes offsets of one integer type. They wrap.
struct Indexer {
  // offsets[i] = start + i * step
  void (*ramp)(int64_t start, int64_t step, void* offsets, int64_t count);
  // offsets[i] += values[i] * stride
  void (*add_term)(const void* values, int64_t stride, void* offsets, int64_t count);
};

struct ElementTable {
  // `type` is the register type of the operands; for Select, of the two values. A function of one operand also reads
  // the tile's second input, which must repeat the first.
  TileFunction (*map)(MapOp op, DType type);
  TileFunction (*fold)(ReduceOp op, DType type);
  TileFunction (*converter)(DType from, DType to);
  TileFunction (*narrower)(DType storage);
  // Its input may be uniform.
  TileFunction (*copier)(DType type);
  // Copies as that does, but whole cache lines go past the caches. Other threads see them only after `end_streams`.
  TileFunction (*streamer)(DType type);
  void (*end_streams)();
  Mover (*mover)(DType storage);
  Indexer (*indexer)(DType type);
  // Of I64 indices and sizes: the index plus the size if it is negative, and whether it lies in [0, size).
  TileFunction wrap_indices, test_indices;
  bool (*all_set)(const Flag* flags, int64_t count);
  bool (*all_within)(const int64_t* indices, int64_t count, int64_t size);
};

// Each may be called only if the build holds it and the processor has it.
const ElementTable& baseline_elements();
const ElementTable& avx2_elements();
const ElementTable& avx512_elements();

}  // namespace keel::cpu
