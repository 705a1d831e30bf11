// Convolution of one channel into one, such as an FIR filter, with the pixels along the vectors.
#pragma once

#include <memory>

#include "backends/cpu/device/device.h"
#include "plan/operations.h"

namespace keel::cpu {

// Null unless the convolution has that form, constant weights, and a stride of 1 along its rows.
std::unique_ptr<Kernel> make_filter_kernel(const Machine& machine, const operation::Conv& op, const float* weights);

}  // namespace keel::cpu
