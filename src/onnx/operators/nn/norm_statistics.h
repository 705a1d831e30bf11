// What the layer norms give beside their result.
#pragma once

#include "ir/build.h"

namespace keel::onnx {

struct NormStatistics {
  Value mean;  // 0 for a norm that is not centred
  Value inverse_deviation;
};

// In float32, over the axes from `axis` on, which stay with size 1.
inline NormStatistics norm_statistics(Value x, int axis, float epsilon, bool centred) {
  const std::vector<int> axes = axis_range(axis, x.rank());
  const Value wide = cast(x, DType::F32);
  const Value average = mean(wide, axes);
  const Value deviations = centred ? wide - average : wide;
  return {centred ? average : broadcast(scalar_like(wide, 0), average.shape()),
          1.0 / sqrt(mean(deviations * deviations, axes) + epsilon)};
}

}  // namespace keel::onnx
