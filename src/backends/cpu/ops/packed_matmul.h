// The product with weights that stay packed; see ir/packed_weights.h.
#pragma once

#include <memory>
#include <vector>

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
  bool is_float4 = false;  // the fields are float4e2m1, which have no zero point
};

// One thread's parts of such a product, of any number of rows.
class PackedParts {
 public:
  PackedParts(const Machine& machine, const PackedMatMul& op);

  // Few rows are multiplied as the weights are read, once each has been arranged as a row of a GemvInput.
  static bool are_few(int64_t rows);
  [[nodiscard]] int64_t arranged_floats() const { return std::ssize(lane_blocks_) * (fields_ + 1); }
  void arrange(const float* row, float* to) const;
  void multiply_few(const Call& call, const float* arranged, int64_t rows, Interval columns) const;

  // For more, one block of weights at a time is expanded into panels for the float32 kernel. The columns begin at a
  // panel.
  [[nodiscard]] int64_t scratch_bytes(int64_t columns) const;
  void multiply_many(const Call& call, Interval rows, Interval columns, std::byte* scratch) const;

 private:
  PackedMatMul op_;
  const KernelTable* kernels_;
  const BlockwiseTable* blockwise_;
  int64_t block_depth_;
  int64_t fields_;  // in a word
  std::vector<float> factors_;
  std::vector<int32_t> first_blocks_, lane_blocks_;
};

std::unique_ptr<Kernel> make_kernel(const Machine& machine, const PackedMatMul& op);

}  // namespace keel::cpu
