// Kernels at the border between channels-last images and planar ones, in float32.
#pragma once

#include <memory>

#include "backends/cpu/device/device.h"
#include "plan/operations.h"

namespace keel::cpu {

// From pixels[batch, count, channels] to planes[batch, channels, count].
std::unique_ptr<Launch> launch_planar_copy(const Machine& machine, int64_t batch, int64_t count, int64_t channels);

// A 3-D convolution from x[batch, channels, slices, height, width] to a y that is planar too. It is computed a slab of
// output slices at a time, so neither is ever held channels-last as a whole. It has no residual.
struct SlabbedConv {
  Shape x, y;
  operation::WindowAxis deep;

  // The depth axis of one slab, whose padding is written out.
  [[nodiscard]] operation::WindowAxis slab() const;
};

// `of_slab` convolves one channels-last slab.
std::unique_ptr<Kernel> make_kernel(const Machine& machine, const SlabbedConv& op,
                                    std::shared_ptr<const Kernel> of_slab);

}  // namespace keel::cpu
