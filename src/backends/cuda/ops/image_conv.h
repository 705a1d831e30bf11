// The convolution of a stem that reads its image itself.
#pragma once

#include <memory>

#include "backends/cuda/ops/kernel_loader.h"
#include "plan/device.h"
#include "plan/operations.h"

namespace keel::cuda {

// It reads an image as the model takes it: x[batch, H, W, in_channels] has any strides and is U8, F32
// or of the convolution's type, which is F16 or BF16. Each element becomes x * factor + offset, rounded to that type,
// before the padding. The weights are constant, w[out_channels, taps H, taps W, kChannels], and zero past in_channels.
// There is one group and no residual, and out_channels is a multiple of 8.
struct ImageConv {
  static constexpr int64_t kChannels = 4;

  operation::Conv conv;
  DType input = DType::F32;
  std::array<Dim, 4> strides;
  std::array<float, kChannels> factors{}, offsets{};
};

std::unique_ptr<Kernel> make_kernel(KernelLoader& loader, const ImageConv& image);

}  // namespace keel::cuda
