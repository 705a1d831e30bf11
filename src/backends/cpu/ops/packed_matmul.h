// The product with weights that stay packed; see ir/packed_weights.h.
#pragma once

#include <memory>

#include "backends/cpu/device/device.h"
#include "plan/operations.h"

namespace keel::cpu {

// y[m, n] = epilogue(sum over k of a[m, k] * (w[n, k] - zero_points[n, k / block]) * scales[n, k / block]) in float32.
// Each row of w is a whole number of blocks of unsigned `bits`-bit fields, the first in the lowest bits of its byte.
struct PackedMatMul {
  // After kInput, kWeights, kBias and kResidual. Both are F32; absent zero points are 2^(bits - 1).
  enum Operand : std::uint8_t { kScales = operation::kProduct, kZeroPoints, kOutput };

  Dim m;
  int64_t n = 0, k = 0;  // neither is 0
  int64_t bits = 4;      // 2, 4 or 8
  int64_t block = 0;     // a multiple of 16
  operation::Epilogue epilogue;
};

std::unique_ptr<Kernel> make_kernel(const Machine& machine, const PackedMatMul& op);

}  // namespace keel::cpu
