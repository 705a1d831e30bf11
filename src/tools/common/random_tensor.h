// Made-up inputs that most models accept.
#pragma once

#include "tools/common/host_tensor.h"

namespace keelrt::tools {

// The sizes of a run, which some inputs give as their values.
struct RunSizes {
  int64_t past = 0;    // the tokens in the KV cache
  int64_t length = 1;  // of the new tokens, frames or samples
  int64_t height = 640;
  int64_t width = 640;
};

// The values depend only on the arguments. The name tells masks, lengths and the like from data.
HostTensor random_tensor(const TensorInfo& input, const Shape& shape, uint64_t seed, const RunSizes& sizes = {});

}  // namespace keelrt::tools
