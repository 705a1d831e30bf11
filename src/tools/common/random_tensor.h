// Made-up inputs that most models accept.
#pragma once

#include "tools/common/host_tensor.h"

namespace keelrt::tools {

// The values depend only on the arguments. The name tells masks and the like from data.
HostTensor random_tensor(const TensorInfo& input, const Shape& shape, uint64_t seed);

}  // namespace keelrt::tools
