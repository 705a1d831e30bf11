// Max pooling, and the sums of average pooling, in float32.
#pragma once

#include <array>
#include <memory>

#include "backends/cpu/device/device.h"
#include "plan/operations.h"

namespace keel::cpu {

// Of images[batch, depth, height, width, channels]; planar images have one channel. Padding changes no result, and may
// be negative. Operands: the images, for planar ones perhaps a divisor for each pixel of a result, and the result.
struct Pool {
  Dim batch, channels;
  std::array<operation::WindowAxis, 3> window;
  bool takes_greatest = false;
  bool divides = false;
};

std::unique_ptr<Kernel> make_kernel(const Machine& machine, const Pool& op);

}  // namespace keel::cpu
