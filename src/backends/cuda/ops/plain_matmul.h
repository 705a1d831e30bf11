// GEMM in F64, I32 and I64.
#pragma once

#include <memory>

#include "backends/cuda/ops/kernel_loader.h"
#include "plan/device.h"

namespace keel::cuda {

// Operands, all dense: a[batch, m, k], b[batch, n, k], y[batch, m, n].
struct PlainMatMul {
  DType dtype = DType::F64;
  Dim batch, m, n, k;
};

std::unique_ptr<Kernel> make_kernel(KernelLoader& loader, const PlainMatMul& op);

}  // namespace keel::cuda
