// Products with packed weights whose input is rounded to int8, a block at a time; see ir/packed_weights.h.
#pragma once

#include <memory>
#include <vector>

#include "backends/cpu/device/device.h"
#include "compiler/target.h"

namespace keel::cpu {

// One or more projections of one input a[m, k], each as in packed_matmul.h. Each block of a row of the input is scaled
// so that its greatest magnitude is 127, and rounded.
// Operands: the input, those of each projection, and then a result for each, or one in all if `is_gated`.
struct PackedInt8 {
  // Of a projection. The first three are constant, and the zero points are U8.
  enum Operand : std::uint8_t { kFields, kScales, kZeroPoints, kBias, kResidual, kOperands };

  struct Projection {
    int64_t n = 0;  // not 0
    operation::Epilogue epilogue;
  };

  Dim m;
  int64_t k = 0;      // not 0
  int64_t bits = 4;   // 2, 4 or 8
  int64_t block = 0;  // a multiple of 16, up to kLongestInt8Block
  std::vector<Projection> projections;
  // The result is the product of two projections' results. The second has no activation.
  bool is_gated = false;

  static constexpr size_t index_of(size_t projection, Operand operand) {
    return 1 + (projection * kOperands) + operand;
  }
};

std::unique_ptr<Kernel> make_kernel(const Machine& machine, const PackedInt8& op, PackedOperands packed);

}  // namespace keel::cpu
