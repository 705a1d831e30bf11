// Refuses the operations whose kernels do not exist yet.
#include "cuda/target/makers.h"

namespace keel::cuda {

std::unique_ptr<Kernel> make_kernel(Workshop&, const operation::MatMul&) {
  fail(ErrorCode::Unsupported, "the GPU has no matmul kernels");
}

std::unique_ptr<Kernel> make_kernel(Workshop&, const operation::Conv&) {
  fail(ErrorCode::Unsupported, "the GPU has no convolution kernels");
}

bool has_attention(const Machine&, DType, int64_t, int64_t) { return false; }

std::unique_ptr<Kernel> make_kernel(Workshop&, const operation::Attention&) {
  fail(ErrorCode::Unsupported, "the GPU has no attention kernels");
}

}  // namespace keel::cuda
