// Float16 attention for sm_75.
#include "backends/cuda/kernels/attention/flash.cuh"

namespace keel::cuda::attention {

#define KEEL_DEFINE(...) KEEL_DEFINE_ATTENTION(flash_turing, true, __VA_ARGS__)
KEEL_TURING_ATTENTION_DEPTHS(KEEL_DEFINE, F16)

}  // namespace keel::cuda::attention
