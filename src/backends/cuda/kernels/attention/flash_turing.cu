// Float16 attention for sm_75.
#include "backends/cuda/kernels/attention/flash.cuh"

namespace keel::cuda::attention {

#define KEEL_DEFINE(...) KEEL_DEFINE_ATTENTION(flash_turing, true, false, __VA_ARGS__)
KEEL_ATTENTION_DEPTHS(KEEL_DEFINE, F16)

#define KEEL_DEFINE_GENERAL(...) KEEL_DEFINE_ATTENTION(flash_turing_general, true, true, __VA_ARGS__)
KEEL_GENERAL_ATTENTION_DEPTHS(KEEL_DEFINE_GENERAL, F16)

}  // namespace keel::cuda::attention
