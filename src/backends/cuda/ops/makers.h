// One maker for each kind of Operation.
#pragma once

#include <memory>

#include "backends/cuda/ops/kernel_loader.h"
#include "plan/device.h"
#include "plan/operations.h"
#include "plan/tunable.h"

namespace keel::cuda {

std::unique_ptr<Kernel> make_kernel(KernelLoader& loader, const loop::Program& program);

std::unique_ptr<Kernel> make_kernel(KernelLoader& loader, const operation::DepthwiseConv& conv);
std::unique_ptr<Kernel> make_kernel(KernelLoader& loader, const operation::Norm& norm);
std::unique_ptr<Kernel> make_group_norm(KernelLoader& loader, const operation::Norm& norm);
std::unique_ptr<Kernel> make_kernel(KernelLoader& loader, const operation::Softmax& softmax);
std::unique_ptr<Kernel> make_kernel(KernelLoader& loader, const operation::Sort& sort);
std::unique_ptr<Kernel> make_kernel(KernelLoader& loader, const operation::CumSum& sum);
std::unique_ptr<Kernel> make_kernel(KernelLoader& loader, const operation::NonZero& op);
std::unique_ptr<Kernel> make_kernel(KernelLoader& loader, const operation::Scatter& scatter);
std::unique_ptr<Kernel> make_kernel(KernelLoader& loader, const operation::NonMaxSuppression& op);

std::unique_ptr<Kernel> make_kernel(KernelLoader& loader, const operation::MatMul& matmul);
std::unique_ptr<Kernel> make_kernel(KernelLoader& loader, const operation::Conv& conv);
// For a Conv with merged groups, given the kernel that takes each as one.
std::unique_ptr<Kernel> with_groups_kept_apart(KernelLoader& loader, const operation::Conv& conv,
                                               std::unique_ptr<TunableKernel> merged);
std::unique_ptr<Kernel> make_kernel(KernelLoader& loader, const operation::IntegerProduct& integers);

// Whether a kernel beats products and a softmax. What it takes with one query it also computes, slowly, with any
// number.
bool has_attention(const Machine& machine, DType dtype, int64_t depth, int64_t value_depth,
                   int64_t most_queries = kDimLimit);
std::unique_ptr<Kernel> make_kernel(KernelLoader& loader, const operation::Attention& attention);

}  // namespace keel::cuda
