// The weights of a product, in the form in which the kernels of ops/gemv.h read them.
#pragma once

#include <optional>

#include "backends/cuda/ops/gemv.h"
#include "backends/cuda/patterns/patterns.h"

namespace keel::cuda {

// In the new graph. Dense weights have only `bytes`.
struct StoredWeights {
  WeightFormat format;
  Value bytes, scales, zero_points;

  [[nodiscard]] bool is_constant() const;
};

// Those of a MatMul, if they are packed or are a constant matrix.
std::optional<StoredWeights> stored_weights(passes::Rewriter& rewriter, Ref matmul);

// For a constant matrix [n, k] that DequantizeLinear gives, and a product in that type.
std::optional<StoredWeights> dequantised_weights(Value w, DType dtype);

// The matrix of that type which packed weights stand for. Its rows may run on into the padding of the last block.
Value expanded(const StoredWeights& weights, const Type& type);

}  // namespace keel::cuda
