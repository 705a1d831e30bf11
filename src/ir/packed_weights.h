// Weights of 2, 4 or 8 bits, as MatMulNBits stores them. A composite expands them, and an ordinary MatMul reads the
// result, so every pass treats the product as it does any other. A back end that can multiply them packed takes the two
// nodes together; otherwise they are expanded once, at load.
#pragma once

#include <cstdint>

#include "ir/composite.h"

namespace keel {

// w[n, k] = (fields[n, k] - zero_points[n, k / block]) * scales[n, k / block], where the unsigned fields fill the U8
// bytes[n, blocks, block * bits / 8] from the lowest bits up. The scales are floats. The zero points are floats or U8,
// and 2^(bits - 1) if they are absent. The last block may be longer than k needs.
class PackedWeights final : public CompositeKind {
 public:
  enum Operand : std::uint8_t { kBytes, kScales, kZeroPoints };

  PackedWeights(int64_t width, bool may_quantise) : bits(width), allows_int8(may_quantise) {}

  [[nodiscard]] std::string name() const override;
  [[nodiscard]] bool waits_for_users() const override { return true; }

  int64_t bits;
  bool allows_int8;  // a product may round its other operand to int8, in the same blocks
};

// `type` is that of w.
Value expanded_weights(const PackedWeights& format, Value bytes, Value scales, Value zero_points, const Type& type);

// The PackedWeights composite that gives a MatMul its weights, perhaps through a cast. Absent if there is none.
Ref packed_weights_of(Ref matmul);

// The length of the blocks of a MatMul that has such weights.
int64_t packed_block_of(Ref matmul);

// Where a block's magnitudes are all below this, it is rounded to zeros, since its scale would have no inverse.
constexpr float kLeastQuantised = 0x1p-119F;

// The reals that x stands for once each block of its last axis is scaled to a greatest magnitude of 127, and rounded.
Value rounded_to_int8(Value x, int64_t block);

}  // namespace keel
