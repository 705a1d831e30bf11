// The calling convention of the functions that the loop interpreter applies to a tile of rows by columns.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "base/scalar_ops.h"

namespace keel::cpu {

// How a Bool register is held: 0 or 1, as wide as a float so that the two share a vector's lanes.
using Flag = int32_t;

// Rows of contiguous elements.
struct Rows {
  std::byte* base = nullptr;
  int64_t stride = 0;                 // in bytes
  std::byte* const* table = nullptr;  // if set, the address of each row, in place of the two above
  bool uniform = false;               // each row is one element, which stands for all its columns

  template <class T>
  [[nodiscard]] T* row(int64_t index) const {
    return reinterpret_cast<T*>(table != nullptr ? table[index] : base + (index * stride));
  }
};

// A map computes output = op(inputs); at least one input is not uniform.
// A fold combines its one input, which is not uniform, into the output: all columns into one if the output is uniform,
// and all rows into one if its stride is 0.
struct Tile {
  int64_t rows = 0;
  int64_t columns = 0;
  MapOp op = MapOp::Add;
  Rows output;
  std::array<Rows, 3> inputs;
};

using TileFunction = void (*)(const Tile& tile);

}  // namespace keel::cpu
