// The fast Fourier transform, by pocketfft.
#pragma once

#include <memory>

#include "backends/cpu/device/device.h"
#include "ir/fourier.h"
#include "plan/operations.h"

namespace keel::cpu {

// For F32 and F64.
std::unique_ptr<Kernel> make_fourier_kernel(const Machine& machine, const Fourier& fourier,
                                            const operation::Composite& op);

}  // namespace keel::cpu
