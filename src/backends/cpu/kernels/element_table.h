// The loop interpreter's tile functions and memory accesses of one instruction set, but for the float32 functions that
// KernelTable has.
#pragma once

#include <cstdint>

#include "backends/cpu/kernels/tile.h"
#include "base/dtype.h"

namespace keel::cpu {

constexpr int64_t register_bytes(DType type) { return type == DType::Bool ? sizeof(Flag) : size_of(type); }

// Between `count` contiguous registers and memory, where the elements are `stride` apart.
struct Mover {
  void (*load)(const void* memory, int64_t stride, void* registers, int64_t count);
  // Element i is memory[offsets[i]], or 0 where there are guards and its guard is false.
  void (*gather)(const void* memory, const int64_t* offsets, const Flag* guards, void* registers, int64_t count);
  void (*store)(const void* registers, bool uniform, void* memory, int64_t stride, int64_t count);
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
  Mover (*mover)(DType storage);
};

// Each may be called only if the build holds it and the processor has it.
const ElementTable& baseline_elements();
const ElementTable& avx2_elements();
const ElementTable& avx512_elements();

}  // namespace keel::cpu
