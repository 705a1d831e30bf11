// Products of 8-bit values, computed exactly by the float32 kernels.
#pragma once

#include "ir/builder.h"

namespace keel::passes {

// The int32 product of a[..., m, k] and b[..., n, k], or an absent value unless both are known to be small.
Value product_in_float32(Value a, Value b);

}  // namespace keel::passes
