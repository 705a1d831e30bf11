// What the depthwise convolutions of floats and of bytes share.
#pragma once

#include "backends/cpu/ops/gemm.h"
#include "plan/operations.h"

namespace keel::cpu {

// Output row `y`, from an input whose first row is the image's row `first_row`. The rest is the caller's to fill in.
DepthwiseRow row_at(const std::array<Window, 2>& window, int64_t y, const float* input, int64_t first_row,
                    int64_t channels, const float* weights, int64_t stride);

// For groups that are narrower than a vector, as in ResNeXt, which would leave a GEMM's vectors mostly empty. Null for
// any other convolution, or unless its weights are constant.
std::unique_ptr<Kernel> make_small_groups_kernel(const Machine& machine, const operation::Conv& op,
                                                 const float* weights);

// The rows of the image that some output rows read.
Interval rows_under(const Window& down, Interval rows);

// For a convolution whose input is made by the task that reads it: tasks of a band of output rows by `columns`
// channels, whose input stays in the second-level cache.
struct Bands {
  Bands() = default;
  Bands(const Machine& machine, int threads, const std::array<Window, 2>& window, int64_t batch, int64_t channels,
        int64_t columns);

  TaskGrid grid;
  int64_t input_pixels = 0;  // of a task, at most
};

}  // namespace keel::cpu
