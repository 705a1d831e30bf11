// The normaliser of a log-softmax.
#pragma once

#include "ir/build.h"

namespace keel {

// log(sum(exp(shifted))), where the greatest element along the axes is 0. Its term, 1, must not round away the loss of
// a confident prediction. A wider sum sees to that in one pass; float64 needs a second, to keep the term apart.
inline Value log_sum_of_shifted(Value shifted, const std::vector<int>& axes) {
  if (shifted.dtype() != DType::F64)
    return map(MapOp::Log1p,
               {cast(reduce(ReduceOp::Sum, cast(exp(shifted), DType::F64), axes) - 1.0, shifted.dtype())});
  const Value is_greatest = equal(shifted, 0.0);
  const Value ties = reduce(ReduceOp::Sum, cast(is_greatest, shifted.dtype()), axes) - 1.0;
  return map(MapOp::Log1p, {reduce(ReduceOp::Sum, where(is_greatest, 0.0, exp(shifted)), axes) + ties});
}

}  // namespace keel
