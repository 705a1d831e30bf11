// Attention for sm_80 and later.
#include "backends/cuda/kernels/attention/flash.cuh"

namespace keel::cuda::attention {

#define KEEL_DEFINE(...) KEEL_DEFINE_ATTENTION(flash, false, false, __VA_ARGS__)
KEEL_ATTENTION_DEPTHS(KEEL_DEFINE, F16)
KEEL_ATTENTION_DEPTHS(KEEL_DEFINE, BF16)

#define KEEL_DEFINE_GENERAL(...) KEEL_DEFINE_ATTENTION(flash_general, false, true, __VA_ARGS__)
KEEL_DEEP_ATTENTION_DEPTHS(KEEL_DEFINE_GENERAL, F16)
KEEL_DEEP_ATTENTION_DEPTHS(KEEL_DEFINE_GENERAL, BF16)

}  // namespace keel::cuda::attention
