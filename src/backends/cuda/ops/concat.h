// A concatenation of many stored tensors, in one launch for every few hundred.
#pragma once

#include <memory>
#include <vector>

#include "backends/cuda/ops/kernel_loader.h"
#include "plan/device.h"

namespace keel::cuda {

// Operands: each part[rows, its columns], then y[rows, all the columns].
struct Concatenation {
  DType dtype = DType::F32;
  Dim rows;
  std::vector<Dim> columns;
};

std::unique_ptr<Kernel> make_kernel(KernelLoader& loader, const Concatenation& op);

}  // namespace keel::cuda
