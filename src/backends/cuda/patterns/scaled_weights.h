// The weights of a matmul that has taken in all of the norm before it but the division by each row's deviation.
#pragma once

#include <vector>

#include "base/tensor.h"
#include "ir/graph.h"

namespace keel::cuda {

struct ScaledWeights {
  Tensor weights;    // [n, k], in the matmul's type
  Tensor bias;       // F32 [n]: what the norm's shift adds to the sums
  float factor = 1;  // by which the sums must be multiplied, if the weights would not suit their type without
};

// For each matmul of a norm, multiplies its constant weights by the norm's scale. If the norm is centred, each row of
// them then loses its mean, which is the same as taking it from the input. The norm's scale and shift are constant or
// absent.
std::vector<ScaledWeights> weights_after_norms(const std::vector<Ref>& matmuls);

}  // namespace keel::cuda
