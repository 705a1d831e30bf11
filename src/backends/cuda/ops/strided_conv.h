// A convolution of one group whose input is a run of the channels of a wider image.
#pragma once

#include <memory>

#include "backends/cuda/ops/kernel_loader.h"
#include "backends/cuda/ops/product_problem.h"
#include "plan/device.h"

namespace keel::cuda {

struct StridedConv : operation::Conv {
  int64_t pixel_stride = 0;  // the channels of the wider image; a multiple of TargetTraits::alignment in bytes
};

std::unique_ptr<Kernel> make_kernel(KernelLoader& loader, const StridedConv& conv);

namespace product {
Problem problem_of(const StridedConv& conv, SymbolValues symbols);
}  // namespace product

}  // namespace keel::cuda
