// The expansion and the depthwise convolution of an inverted bottleneck, as one kernel.
#pragma once

#include <memory>

#include "backends/cpu/device/device.h"
#include "plan/operations.h"

namespace keel::cpu {

// A pointwise convolution and the depthwise one that alone reads it, so that what lies between them stays in cache.
// x[batch, H, W, in_channels] with w[channels, in_channels] and `expansion` gives the input of `depthwise`. Neither has
// a residual, and the type is F32.
struct ExpandedDepthwise {
  // After kInput, kWeights, kBias and kResidual, which are the expansion's.
  enum Operand : std::uint8_t { kDepthwiseWeights = operation::kProduct, kDepthwiseBias, kOutput };

  int64_t in_channels = 0;
  operation::Epilogue expansion;
  operation::DepthwiseConv depthwise;
};

// `weights` are the expansion's, as Target::make_kernel describes them.
std::unique_ptr<Kernel> make_kernel(const Machine& machine, const ExpandedDepthwise& op, const float* weights);

}  // namespace keel::cpu
