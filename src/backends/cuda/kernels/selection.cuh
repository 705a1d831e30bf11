// What the kernels of selection.h share.
#pragma once

#include "backends/cuda/kernels/launch_order.cuh"
#include "backends/cuda/kernels/selection.h"

// Defines a flat kernel that calls `function(p, thread)`.
#define KEEL_FLAT_KERNEL(name, Params, ...)                               \
  extern "C" __global__ void name(Params p) {                             \
    begin_kernel();                                                       \
    const uint32_t thread = blockIdx.x * kSelectionThreads + threadIdx.x; \
    if (thread < p.threads) __VA_ARGS__(p, thread);                       \
  }

#define KEEL_ARITHMETIC_TYPES(X) X(F32, float) X(F64, double) X(I32, int32_t) X(I64, int64_t)
