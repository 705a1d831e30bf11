// The tile functions and memory accesses that have no SIMD kernel, for every type, in terms of scalar_math.h.
#pragma once

#include <cstdint>

#include "base/dtype.h"
#include "cpu/kernels/tile.h"

namespace keel::cpu {

constexpr int64_t register_bytes(DType type) { return type == DType::Bool ? sizeof(Flag) : size_of(type); }

// `type` is the register type of the operands; for Select, of the two values. A function of one operand also reads
// the tile's second input, which must repeat the first.
TileFunction scalar_map(MapOp op, DType type);
// Reads the combining operation from the tile.
TileFunction scalar_fold(DType type);
TileFunction converter(DType from, DType to);
TileFunction narrower(DType storage);
// Its input may be uniform.
TileFunction copier(DType type);

// Between `count` contiguous registers and memory, where the elements are `stride` apart.
struct Mover {
  void (*load)(const void* memory, int64_t stride, void* registers, int64_t count);
  // Element i is memory[offsets[i]], or 0 where there are guards and its guard is false.
  void (*gather)(const void* memory, const int64_t* offsets, const Flag* guards, void* registers, int64_t count);
  void (*store)(const void* registers, bool uniform, void* memory, int64_t stride, int64_t count);
};

Mover mover(DType storage);

}  // namespace keel::cpu
