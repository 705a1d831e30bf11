// The product in which each row chooses its matrices, as a layer of a mixture of experts does. It reads only the chosen
// ones, and packed weights stay packed.
#pragma once

#include <cstdint>

#include "ir/composite.h"

namespace keel {

// y[row, choice, n] = bias[e, n] + sum over k of x[row, k] * w[e, n, k], where e = chosen[row, choice]. The result has
// the type in which arithmetic on x happens.
//
// x is [rows, k], and the I64 `chosen` are all below the number of experts. The bias is optional. Without `bits`, the
// weights are floats, w[experts, n, k]. With 2, 4 or 8, each expert's are as in ir/packed_weights.h, in blocks that
// cover k exactly: bytes[experts, n, blocks, block * bits / 8], with scales and optional U8 zero points, both
// [experts, n, blocks].
class ExpertProduct final : public CompositeKind {
 public:
  enum Operand : std::uint8_t { kInput, kChosen, kWeights, kScales, kZeroPoints, kBias, kResult };

  explicit ExpertProduct(int64_t width) : bits(width) {}

  [[nodiscard]] std::string name() const override;

  int64_t bits;
};

// The caller has made sure that the sizes agree.
Value expert_product(int64_t bits, const Values& operands);

}  // namespace keel
