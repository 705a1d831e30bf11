// The parts of a mixture of experts: the choice of each token's experts, and the product in which each row chooses its
// matrices. That reads only the chosen ones, and packed weights stay packed.
#pragma once

#include <cstdint>
#include <optional>

#include "base/swiglu.h"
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

  [[nodiscard]] std::string name() const override;
  // The precision decides the type of x, as it does a MatMul's.
  [[nodiscard]] bool waits_for_users() const override { return true; }

  int64_t bits = 0;
  bool is_float4 = false;  // the fields are float4e2m1, which have no zero point
  // The columns of y alternate between a gate and what that gates. The result is half as wide, and has the type of x.
  std::optional<Swiglu> swiglu;
};

// The caller has made sure that the sizes agree.
Value expert_product(const ExpertProduct& form, const Values& operands);

// Along the last axis, whose elements alternate between a gate and what that gates.
Value gated_pairs(const Swiglu& swiglu, Value x);

// From scores[tokens, experts], the I64 numbers of each token's best experts, in order, and their shares. Those are
// taken from the weights, which are like the scores, or else from the softmax of the scores.
class ExpertRouting final : public CompositeKind {
 public:
  enum Operand : std::uint8_t { kScores, kWeights, kChosen, kShares };

  [[nodiscard]] std::string name() const override;

  int64_t count = 1;
  bool normalises = false;  // each token's shares then add up to 1
};

Values route_to_experts(const ExpertRouting& form, Value scores, Value weights);

}  // namespace keel
